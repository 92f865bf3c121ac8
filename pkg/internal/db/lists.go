package db

import (
	"cmp"
	"context"
	"encoding/base64"
	"iter"
	"strings"
	"unicode/utf8"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// ErrBadCursor refuses a cursor that no list gave.
var ErrBadCursor = apierr.Invalid("cursor", "pass the next_cursor of the page before, unchanged")

// EncodeCursor turns a key in a list into what a caller is given.
func EncodeCursor(key string) string { return base64.RawURLEncoding.EncodeToString([]byte(key)) }

// DecodeCursor undoes EncodeCursor.
func DecodeCursor(cursor string) (key string, _ error) {
	decoded, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil || !utf8.Valid(decoded) {
		return "", ErrBadCursor
	}
	return string(decoded), nil
}

// Page asks for part of a list. Cursor is empty, or what the page before returned.
type Page struct {
	Cursor string
	Limit  int
}

// List reads a page of the list that query names, and turns each entry into a T. next is empty on the last page.
func List[T any](
	ctx context.Context, d *DB, query store.Page, page Page, convert func(store.Entry) T,
) (all []T, next string, _ error) {
	after, err := DecodeCursor(page.Cursor)
	if err != nil {
		return nil, "", err
	}
	query.After = cmp.Or(after, query.After)
	// One more than is wanted shows whether there is another page.
	query.Limit = page.Limit + 1
	entries, err := d.Items.List(ctx, query)
	if len(entries) > page.Limit {
		entries = entries[:page.Limit]
		next = EncodeCursor(entries[page.Limit-1].Order)
	}
	for _, entry := range entries {
		all = append(all, convert(entry))
	}
	return all, next, err
}

// IDOf returns the id at the end of an entry's order.
func IDOf(entry store.Entry) string { return entry.Order[strings.LastIndex(entry.Order, Separator)+1:] }

// Scan yields every value in a range, in order. The range's Limit is how many to read at a time.
func Scan[T any](ctx context.Context, d *DB, within store.Range) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		for rest := within; ; {
			records, err := d.Items.Query(ctx, rest)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, record := range records {
				value, err := Decode[T](ctx, d, record)
				if !yield(value, err) || err != nil {
					return
				}
				rest.From = record.Sort + Separator
			}
			if len(records) < rest.Limit {
				return
			}
		}
	}
}
