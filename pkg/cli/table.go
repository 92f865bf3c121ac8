package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/turnbook/turnbook/pkg/client"
)

// collect takes up to limit items, or with 0 all of them.
func collect[T any](items iter.Seq2[T, error], limit int) (all []T, more bool, _ error) {
	all = []T{}
	for item, err := range items {
		if err != nil || limit > 0 && len(all) == limit {
			return all, err == nil, err
		}
		all = append(all, item)
	}
	return all, false, nil
}

// table describes how to print one kind of item as a table.
type table[T any] struct {
	// heading has a tab between its columns, and none is what to say in place of an empty table.
	heading, none string
	row           func(T) []string
}

func (t table[T]) print(items ...T) error {
	if len(items) == 0 {
		fmt.Fprintln(os.Stderr, t.none)
		return nil
	}
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(out, t.heading)
	for _, item := range items {
		cells := t.row(item)
		for i := range cells {
			cells[i] = cmp.Or(oneLine(cells[i]), "-")
		}
		_, _ = fmt.Fprintln(out, strings.Join(cells, "\t"))
	}
	return out.Flush()
}

func (t table[T]) list(asJSON bool, items iter.Seq2[T, error], limit int) error {
	all, more, err := collect(items, limit)
	if err != nil {
		return err
	}
	if more {
		defer fmt.Fprintln(os.Stderr, "There are more; --limit 0 lists them all.")
	}
	if asJSON {
		return printJSON(all)
	}
	return t.print(all...)
}

func (t table[T]) one(asJSON bool, item T, err error) error {
	if err != nil {
		return err
	}
	if asJSON {
		return printJSON(item)
	}
	return t.print(item)
}

func printJSON(value any) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

func formatTime(at time.Time) string { return at.Local().Format("2006-01-02 15:04") }

func formatOptionalTime(at *time.Time) string {
	if at == nil {
		return ""
	}
	return formatTime(*at)
}

func formatOptional[T any](value *T) string {
	if value == nil {
		return ""
	}
	return fmt.Sprint(*value)
}

// cost formats a cost. One that is not final, and so may still rise, gets its status after it.
func cost(usage client.Usage) string {
	text := ""
	if usage.CostUSD != nil {
		text = "$" + *usage.CostUSD
	}
	if usage.Status != "final" {
		text += " (" + usage.Status + ")"
	}
	return strings.TrimSpace(text)
}
