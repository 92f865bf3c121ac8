package api

import (
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/bill"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

var figureColumns = []string{
	"input_tokens",
	"output_tokens",
	"cache_read_tokens",
	"cache_write_tokens",
	"reasoning_tokens",
	"cost_usd",
}

// cell is empty for what is not known.
func cell[T any](value *T) string {
	if value == nil {
		return ""
	}
	return fmt.Sprint(*value)
}

// textCell keeps a spreadsheet from running a name as a formula.
func textCell(text string) string {
	if strings.IndexAny(strings.TrimLeft(text, " "), "=+-@\t\r\n") == 0 {
		return "'" + text
	}
	return text
}

func figureCells(f usage.Figures) []string {
	return []string{
		cell(f.Input),
		cell(f.Output),
		cell(f.CacheRead),
		cell(f.CacheWrite),
		cell(f.Reasoning),
		cell(f.CostUSD),
	}
}

func reportAsCSV(groups []bill.Group, by []bill.Dimension) *huma.StreamResponse {
	chosen := func(value func(i int) string) (cells []string) {
		for i, dimension := range bill.Dimensions {
			if slices.Contains(by, dimension) {
				cells = append(cells, value(i))
			}
		}
		return cells
	}
	return download(csvType, "usage.csv", func(_ context.Context, out io.Writer) error {
		labels := chosen(func(i int) string { return string(bill.Dimensions[i]) })
		table := [][]string{
			slices.Concat(labels, figureColumns, []string{"status", "turns", "turns_pending", "turns_unknown"}),
		}
		for _, group := range groups {
			usage := group.Usage()
			names := chosen(func(i int) string { return textCell(group.Labels[i]) })
			counts := []string{string(usage.Status), cell(&group.Turns), cell(&group.Pending), cell(&group.Unknown)}
			table = append(table, slices.Concat(names, figureCells(usage.Figures), counts))
		}
		return csv.NewWriter(out).WriteAll(table)
	})
}

func (s *Server) recordsAsCSV(tenant, after string, to time.Time) *huma.StreamResponse {
	const rowsPerShard = 1000
	return download(csvType, "usage-records.csv", func(ctx context.Context, out io.Writer) error {
		table := csv.NewWriter(out)
		columns := []string{"id", "time", "tenant", "session_id", "turn_id", "seq", "kind", "agent", "model", "user"}
		err := table.Write(append(columns, figureColumns...))
		for row, readErr := range bill.Rows(ctx, s.DB, tenant, after, to, rowsPerShard) {
			if err != nil || readErr != nil {
				return cmp.Or(err, readErr)
			}
			for _, r := range recordsOf(tenant, row) {
				err = table.Write(append([]string{
					r.ID,
					r.Time.Format(time.RFC3339Nano),
					textCell(r.Tenant),
					textCell(r.SessionID),
					r.TurnID,
					cell(&r.Seq),
					string(r.Kind),
					textCell(r.Agent),
					textCell(cell(r.Model)),
					textCell(cell(r.User)),
				}, figureCells(r.Figures)...))
			}
		}
		table.Flush()
		return table.Error()
	})
}
