package api

import (
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

// InList is the part of a request that pages a list.
type InList struct {
	Cursor string `query:"cursor" maxLength:"512" doc:"The next_cursor of the page before."`
	Limit  int    `query:"limit" minimum:"1" maximum:"100" default:"20"`
}

func (in InList) page() db.Page { return db.Page{Cursor: in.Cursor, Limit: in.Limit} }

// List is a page of a list. Lists come from an index, and may lag a moment behind a write.
type List[T any] struct {
	Data       []T     `json:"data" nullable:"false"`
	NextCursor *string `json:"next_cursor" doc:"Null on the last page."`
}

// gather calls read for each key of an index page, a few at a time. It returns the results in the order of the keys.
func gather[K, T any](keys []K, next string, read func(K) ([]T, error)) (List[T], error) {
	const concurrency = 8
	found := make([][]T, len(keys))
	var reads errgroup.Group
	reads.SetLimit(concurrency)
	for i, key := range keys {
		reads.Go(func() (err error) {
			found[i], err = read(key)
			return err
		})
	}
	err := reads.Wait()
	list := List[T]{Data: append([]T{}, slices.Concat(found...)...), NextCursor: plainjson.OrNull(next)}
	return list, err
}

func one[T any](value T, err error) ([]T, error) { return []T{value}, err }
