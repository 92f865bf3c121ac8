package db_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/db/dbtest"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

type note struct {
	Words []string `json:"words"`
}

func (n note) Clone() note { return note{slices.Clone(n.Words)} }

var item = store.Item{Key: store.Key{Partition: "p", Sort: "s"}}

func TestAReplaceOfAVersionThatIsNoLongerTheLatestConflicts(t *testing.T) {
	d := dbtest.Open(t)
	require.NoError(t, d.Replace(t.Context(), item, 0, note{[]string{"first"}}))
	assert.ErrorIs(t, d.Replace(t.Context(), item, 0, note{[]string{"second"}}), store.ErrConflict)

	read, version, err := db.Get[note](t.Context(), d, item.Key)
	require.NoError(t, err)
	assert.Equal(t, []string{"first"}, read.Words)
	assert.NoError(t, d.Replace(t.Context(), item, version, note{}))
}

func TestTheCacheNeverHidesAnotherWritersValueOrSharesItsOwn(t *testing.T) {
	d := dbtest.Open(t).WithCache()
	read := func() []string {
		value, _, err := db.Get[note](t.Context(), d, item.Key)
		require.NoError(t, err)
		return value.Words
	}
	own := note{[]string{"own"}}
	require.NoError(t, d.Put(t.Context(), item, own))
	stored, err := d.Items.Get(t.Context(), item.Key)
	require.NoError(t, err)
	db.Remember(d, store.Item{Key: item.Key, Data: stored.Data}, own)

	own.Words[0] = "edited by the writer"
	read()[0] = "edited by a reader"
	assert.Equal(t, []string{"own"}, read())

	require.NoError(t, db.New(d.Items, d.Blobs).Put(t.Context(), item, note{[]string{"other"}}))
	assert.Equal(t, []string{"other"}, read())
}
