package ledger

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// This file writes the lists that a search reads. A session has an item in one list for each value of its metadata.

const (
	// maxTerms keeps a commit within a transaction.
	maxTerms = 16
	// overflowTerm lists the sessions that have more values than that. Every search by metadata reads them.
	overflowTerm = "more"
)

// searchText is a value as a search names it. Only text, numbers and booleans can be searched for.
func searchText(value json.RawMessage) (text string, isSearchable bool) {
	if len(value) == 0 || value[0] == '{' || value[0] == '[' || string(value) == "null" {
		return "", false
	}
	text = string(value)
	_ = json.Unmarshal(value, &text)
	return text, true
}

func termOf(key, text string) string { return ids.Digest(key, text) }

func termsOf(metadata event.Metadata) (terms []string) {
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		if text, isSearchable := searchText(metadata[key]); isSearchable {
			terms = append(terms, termOf(key, text))
		}
	}
	if len(terms) > maxTerms {
		return []string{overflowTerm}
	}
	return terms
}

func termList(tenant, term string) string { return db.Join("metadata", tenant, term) }

// sessionOrder ends with the agent, so that a search can pass over other agents' sessions without reading them.
// An entry that an earlier version wrote has no agent.
func sessionOrder(head session.Head) string {
	return db.Join(db.ByTime(head.CreatedAt, head.Ref.ID), head.Agent)
}

func agentIn(entry store.Entry) string {
	if parts := db.Split(entry.Order); len(parts) == 3 {
		return parts[2]
	}
	return ""
}

func (c *commit) addTerms() {
	change := c.decision.Reindexing
	if change == nil {
		return
	}
	head := c.decision.Head
	after := termsOf(change.After)
	for _, term := range termsOf(change.Before) {
		if !slices.Contains(after, term) {
			c.remove(keyOf(head, termKind, term))
		}
	}
	// Even a term that stays is written, since an earlier version did not write it.
	for _, term := range after {
		listing := store.Listing{List: termList(head.Ref.Tenant, term), Order: sessionOrder(head)}
		c.put(store.Item{Key: keyOf(head, termKind, term), Listing: listing}, struct{}{})
	}
}
