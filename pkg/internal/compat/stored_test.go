package compat

import (
	"encoding"
	"flag"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

const unrecorded = "has changed; run make record-api, which takes any change that breaks nobody"

var record = flag.Bool("record", false, "record the changes that break nobody")

// storedRecords has a value of each kind of record. The payloads of events are in the OpenAPI document.
var storedRecords = map[string]any{
	"head": session.Head{}, "turn": session.Turn{}, "job": session.Chore{}, "pointer": session.Mark{},
	"details": session.Details{}, "spent key": session.SpentKey{}, "delivery": session.Notice{}, "wake-up": session.Wake{},
	"delta": ledger.Delta{}, "row": ledger.Row{}, "rollup": ledger.Tab{}, "total": ledger.Total{},
	"pinned agent": config.Agent{}, "stored agent": ledger.StoredAgent{}, "catalogue": ledger.Catalogue{},
	"hashed request": session.TurnRequest{}, "credential": ledger.Credential{}, "retention": ledger.RetentionPass{},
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
	slices.Sort(current)
	recorded, err := os.ReadFile(file)
	require.NoError(t, err)
	gone := slices.DeleteFunc(slices.Collect(strings.Lines(string(recorded))), func(line string) bool {
		return slices.Contains(current, line)
	})
	require.Empty(t, gone, harm)
	if *record {
		require.NoError(t, os.WriteFile(file, []byte(strings.Join(current, "")), 0o600))
		return
	}
	require.Equal(t, string(recorded), strings.Join(current, ""), file+" "+unrecorded)
}

// keysOf has a line for each JSON key below a type. A key must be spelt out in a tag, so that a Go name is free to change.
func keysOf(t *testing.T, path string, of reflect.Type) (lines []string) {
	for slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Map}, of.Kind()) {
		of = of.Elem()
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
