package openaiagents

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/provider"
)

// The scenario suite tests the driver against the simulator. These are the answers that no sane service would give.

func driverFor(t *testing.T, handle http.HandlerFunc) *Driver {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		handle(w, r)
	}))
	t.Cleanup(server.Close)
	return New(provider.Account{Vendor: "OpenAI", BaseURL: server.URL, Key: "key", Transport: server.Client().Transport})
}

var somewhere = &checkpoint{Session: "sess", Turn: "turn"}

func TestAListThatNeverEndsIsGivenUp(t *testing.T) {
	var pages atomic.Int64
	d := driverFor(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(
			w,
			`{"data": [{"id": "x", "subagent_id": "sub"}], "has_more": true, "last_id": "page%d"}`,
			pages.Add(1),
		)
	})
	require.ErrorContains(t, d.eachItem(t.Context(), somewhere, func(item) {}), "does not end")
	assert.EqualValues(t, maxItemPages, pages.Swap(0))
	_, err := d.findTurn(t.Context(), &checkpoint{Session: "sess"})
	require.ErrorContains(t, err, "does not end")
	assert.EqualValues(t, maxSearchPages, pages.Load())
}

func pour(w io.Writer) {
	for chunk := []byte(strings.Repeat(" ", 1<<16)); ; {
		if _, err := w.Write(chunk); err != nil {
			return
		}
	}
}

func TestAnErrorBodyThatNeverEndsIsCut(t *testing.T) {
	d := driverFor(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusUnauthorized)
		pour(w)
	})
	_, err := d.getSession(t.Context(), somewhere)
	assert.EqualError(t, err, "OpenAI answered HTTP 401; check the provider's api_key")
}

func TestAPageThatIsTooLargeIsReadInSmallerOnes(t *testing.T) {
	d := driverFor(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("limit") == fmt.Sprint(pageSize) {
			pour(w)
		}
		_, _ = io.WriteString(w, `{"data": [{"id": "found"}]}`)
	})
	var found []string
	require.NoError(t, d.eachItem(t.Context(), somewhere, func(saved item) { found = append(found, saved.ID) }))
	assert.Equal(t, []string{"found"}, found)
}

func TestARedirectIsNotFollowed(t *testing.T) {
	d := driverFor(t, func(w http.ResponseWriter, r *http.Request) {
		assert.NotEqual(t, "/elsewhere", r.URL.Path)
		http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
	})
	_, err := d.getSession(t.Context(), somewhere)
	assert.ErrorContains(t, err, "is not followed")
}
