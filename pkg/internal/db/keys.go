package db

import (
	"fmt"
	"strings"
	"time"
)

const (
	// Separator joins the parts of a key. No id contains it, and it sorts before every id.
	Separator = "#"
	// AfterAll sorts after every id.
	AfterAll = "~"
)

// Join makes a key of its parts.
func Join(parts ...string) string { return strings.Join(parts, Separator) }

// Split undoes Join.
func Split(key string) []string { return strings.Split(key, Separator) }

// Ordinal writes a number so that text order is numeric order.
func Ordinal[N int | int64](n N) string { return fmt.Sprintf("%013d", n) }

// ByTime makes a key that sorts by a time, to the millisecond, and then by an id.
func ByTime(at time.Time, id string) string { return Join(Ordinal(at.UnixMilli()), id) }

// TimeCursor sorts after the keys from ByTime that are older than a time, and before the others.
func TimeCursor(at time.Time) string { return Ordinal(min(max(at.UnixMilli(), 0), 1e13-1)) }
