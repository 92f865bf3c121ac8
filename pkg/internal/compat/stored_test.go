package compat

import (
	"encoding"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/agents"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/batch"
	"github.com/turnbook/turnbook/pkg/internal/bill"
	"github.com/turnbook/turnbook/pkg/internal/catalogue"
	"github.com/turnbook/turnbook/pkg/internal/checkup"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/erasure"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/pace"
	"github.com/turnbook/turnbook/pkg/internal/responses"
	"github.com/turnbook/turnbook/pkg/internal/schedule"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/walk"
	"github.com/turnbook/turnbook/pkg/internal/worker/reconcile"
)

const unrecorded = "has changed; run make record-api, which takes any change that breaks nobody"

var record = flag.Bool("record", false, "record the changes that break nobody")

// storedRecords has a value of each kind of record. The payloads of events are in the OpenAPI document.
var storedRecords = map[string]any{
	"head": ledger.StoredHead{}, "turn": session.Turn{}, "job": session.Job{}, "pointer": session.Pointer{},
	"details": event.Details{}, "spent key": session.SpentKey{}, "delivery": session.Delivery{}, "wake-up": session.Wake{},
	"delta": ledger.Delta{}, "row": bill.Row{}, "rollup": bill.RollupState{}, "total": bill.Total{},
	"pinned agent": config.Agent{}, "stored agent": agents.Stored{}, "catalogue": catalogue.Catalogue{},
	"event": ledger.StoredEvent{}, "call page": ledger.CallPage{}, "spending": bill.Figure{},
	"counter": session.Counter{}, "check": checkup.Check{}, "sweep": checkup.Sweep{},
	"hashed request": session.TurnRequest{}, "credential": auth.Credential{}, "retention": reconcile.RetentionPass{},
	"batch": batch.Batch{}, "batch item": batch.Item{}, "batch run": batch.Run{},
	"pace": pace.Schedule{}, "schedule": schedule.State{}, "last request": responses.LastRequest{},
	"erasure": erasure.Record{}, "backfill": walk.Walk{},
}

func TestEveryStoredKeyIsAsRecorded(t *testing.T) {
	var current []string
	for name, value := range storedRecords {
		current = append(current, keysOf(t, name+": ", reflect.TypeOf(value))...)
	}
	onlyGrows(t, "testdata/stored.txt", current, "what users have stored under these would no longer be read")
}

// onlyGrows compares lines with their record. With -record it takes new lines, but never drops one.
func onlyGrows(t *testing.T, file string, current []string, harm string) {
	current = slices.Compact(slices.Sorted(slices.Values(current)))
	recorded, err := os.ReadFile(file)
	require.NoError(t, err)
	recordedLines := slices.Collect(strings.Lines(string(recorded)))
	gone := slices.DeleteFunc(slices.Clone(recordedLines), func(line string) bool {
		return slices.Contains(current, line)
	})
	require.Empty(t, gone, harm)
	if *record {
		require.NoError(t, os.WriteFile(file, []byte(strings.Join(current, "")), 0o600))
		return
	}
	added := slices.DeleteFunc(current, func(line string) bool { return slices.Contains(recordedLines, line) })
	require.Empty(t, added, file+" "+unrecorded)
}

// keysOf has a line for each JSON key below a type. A key must be spelt out in a tag, so that a Go name is free to
// change.
func keysOf(t *testing.T, path string, of reflect.Type) (lines []string) {
	for slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Map}, of.Kind()) {
		of = of.Elem()
	}
	if of == reflect.TypeFor[session.Pin]() {
		// A pin writes its mode itself.
		for _, mode := range []session.Mode{session.Hosted, session.ResidentChild} {
			var keys map[string]any
			encoded, err := json.Marshal(session.Pin{Mode: mode})
			require.NoError(t, errors.Join(err, json.Unmarshal(encoded, &keys)))
			for key := range keys {
				lines = append(lines, path+key+"\n")
			}
		}
	}
	if of.Kind() != reflect.Struct || of.Implements(reflect.TypeFor[encoding.TextMarshaler]()) {
		return nil
	}
	for field := range of.Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case key == "-" || !field.IsExported() && !field.Anonymous:
		case key == "" && field.Anonymous:
			lines = append(lines, keysOf(t, path, field.Type)...)
		default:
			require.NotEmpty(t, key, "%s%s needs a json tag", path, field.Name)
			lines = append(lines, path+key+"\n")
			lines = append(lines, keysOf(t, path+key+".", field.Type)...)
		}
	}
	return lines
}
