package api

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/bill"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/period"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// UsageTotal is a sum of records, with counts of the turns that they are for.
type UsageTotal struct {
	usage.Usage
	PricedCostUSD *string `json:"priced_cost_usd,omitempty" doc:"Only if cost_usd is null: the cost of those tokens that have a price."`
	Turns         int64   `json:"turns" doc:"A turn counts once, from its first figure or else from its end."`
	TurnsPending  int64   `json:"turns_pending" doc:"Those whose usage was still pending at the end of the period."`
	TurnsUnknown  int64   `json:"turns_unknown" doc:"Those whose usage will never be known in full."`
}

// UsageGroup is a total with what it is grouped by. A label that is not grouped by, or that a turn lacks, is null.
type UsageGroup struct {
	Day    *string `json:"day"`
	Tenant *string `json:"tenant"`
	Agent  *string `json:"agent"`
	Model  *string `json:"model"`
	User   *string `json:"user"`
	UsageTotal
}

// UsageReport is the bill for a period.
type UsageReport struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	List[UsageGroup]
	Total UsageTotal `json:"total"`
}

// UsageRecord is one change to a turn's usage. It is never edited: a correction is another record, and may be negative.
type UsageRecord struct {
	ID        string         `json:"id"`
	Time      time.Time      `json:"time"`
	Tenant    string         `json:"tenant"`
	SessionID string         `json:"session_id"`
	TurnID    string         `json:"turn_id"`
	Seq       int64          `json:"seq" doc:"Its usage.recorded event."`
	Kind      event.TurnKind `json:"kind" enum:"message,compaction"`
	Agent     string         `json:"agent"`
	Model     *string        `json:"model"`
	User      *string        `json:"user"`
	usage.Figures
}

// InPeriod is the part of a request that asks for a period of the bill.
type InPeriod struct {
	InTenant
	From   string `query:"from" maxLength:"64" doc:"A UTC date, or a time in RFC 3339. It is included. The default is the start of the month in which the period ends."`
	To     string `query:"to" maxLength:"64" doc:"The same, and left out. The default is now."`
	Format string `query:"format" enum:"json,csv" doc:"Accept: text/csv also asks for CSV."`
	Accept string `header:"Accept" hidden:"true"`
}

func (in InPeriod) wantsCSV() bool {
	return in.Format == "csv" || in.Format == "" && strings.Contains(in.Accept, csvType)
}

func readTime(field, text string, otherwise time.Time) (time.Time, error) {
	if text == "" {
		return otherwise, nil
	}
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		// A + that was not escaped arrives as a space.
		at, err := time.Parse(layout, strings.ReplaceAll(text, " ", "+"))
		if err == nil && at.Year() > 1 && at.Year() < 9999 {
			// Records have whole milliseconds.
			return at.UTC().Add(time.Millisecond - 1).Truncate(time.Millisecond), nil
		}
	}
	return otherwise, apierr.Invalid(field, "write a date such as 2030-01-31, or a time such as 2030-01-31T12:00:00Z")
}

var errEmptyPeriod = apierr.Invalid(
	"to", "the period includes from and leaves out to, so this must be later; for one day, name the next",
)

func (in InPeriod) span() (bill.Span, error) {
	to, toErr := readTime("to", in.To, engine.Now().Add(time.Millisecond))
	from, err := readTime("from", in.From, period.Month.Start(to.Add(-1)))
	err = cmp.Or(in.check(), toErr, err)
	if err == nil && in.To != "" && !from.Before(to) {
		err = errEmptyPeriod
	}
	return bill.Span{From: from, To: to}, err
}

func (s *Server) routeUsage(api huma.API) {
	route(api, huma.Operation{
		OperationID: "report-usage",
		Method:      http.MethodGet,
		Path:        "/v1/usage",
		Summary:     "Add up usage, by the UTC time of its recording",
		Responses:   withMediaType(responses[UsageReport](api, map[int]string{200: "Every group, in order."}), csvType),
	}, s.reportUsage)
	route(api, huma.Operation{
		OperationID: "list-usage-records",
		Method:      http.MethodGet,
		Path:        "/v1/usage/records",
		Summary:     "List usage records, oldest first",
		Responses: withMediaType(
			responses[List[UsageRecord]](api, map[int]string{200: "A page, or as CSV the whole period."}),
			csvType,
		),
	}, s.listUsageRecords)
}

func readDimensions(given []string) (by []bill.Dimension, _ error) {
	for _, name := range strings.FieldsFunc(strings.Join(given, ","), func(r rune) bool { return r == ',' || r == ' ' }) {
		by = append(by, bill.Dimension(name))
		if !slices.Contains(bill.Dimensions[:], bill.Dimension(name)) {
			return nil, apierr.Invalid("group_by", "use any of day, agent, model, user and tenant, with commas between them")
		}
	}
	return by, nil
}

func (s *Server) reportUsage(ctx context.Context, in *struct {
	InPeriod
	GroupBy []string `query:"group_by,explode" doc:"Any of day, agent, model, user and tenant, repeated or with commas. With tenant and no Turnbook-Tenant header, the operator gets every tenant."`
},
) (*huma.StreamResponse, error) {
	span, spanErr := in.span()
	by, err := readDimensions(in.GroupBy)
	if err := cmp.Or(spanErr, err); err != nil {
		return nil, err
	}
	tenants := []string{in.Tenant}
	who := auth.CallerOf(ctx)
	byTenant := slices.Contains(by, bill.Tenant)
	if byTenant && who.Kind != auth.OperatorKey {
		return nil, auth.Forbidden("only the operator key may group by tenant").WithField("group_by")
	}
	if byTenant && who.AnyTenant {
		tenants, err = s.allTenants(ctx)
		if err != nil {
			return nil, err
		}
	}
	groups, err := bill.Report(ctx, s.DB, tenants, span, by)
	report := UsageReport{From: span.From, To: span.To, List: List[UsageGroup]{Data: []UsageGroup{}}}
	all := usage.Sum{}
	for _, group := range groups {
		label := func(i int) *string { return plainjson.OrNull(group.Labels[i]) }
		report.Data = append(report.Data, UsageGroup{label(0), label(1), label(2), label(3), label(4), totalOf(group.Sum)})
		all = all.Plus(group.Sum)
	}
	report.Total = totalOf(all)
	if in.wantsCSV() {
		return reportAsCSV(groups, by), err
	}
	return jsonResponse(http.StatusOK, report), err
}

func totalOf(sum usage.Sum) UsageTotal {
	total := UsageTotal{Usage: sum.Usage(), Turns: sum.Turns, TurnsPending: sum.Pending, TurnsUnknown: sum.Unknown}
	if sum.Unpriced && sum.Cost != nil {
		total.PricedCostUSD = new(sum.Cost.String())
	}
	return total
}

func (s *Server) allTenants(ctx context.Context) (all []string, _ error) {
	for page := (db.Page{Limit: 1000}); ; {
		names, next, err := bill.Tenants(ctx, s.DB, page)
		all = append(all, names...)
		page.Cursor = next
		if err != nil || next == "" {
			return all, err
		}
	}
}

func recordsOf(tenant string, row bill.Row) (records []UsageRecord) {
	for _, posting := range row.Postings {
		if posting.Seq > 0 {
			records = append(records, UsageRecord{
				ID:        "use_" + ids.Digest(tenant, row.Cursor, fmt.Sprint(posting.Seq)),
				Time:      row.Time,
				Tenant:    tenant,
				SessionID: row.SessionID,
				TurnID:    posting.TurnID,
				Seq:       posting.Seq,
				Kind:      posting.Kind,
				Agent:     row.Agent,
				Model:     plainjson.OrNull(posting.Model),
				User:      plainjson.OrNull(row.User),
				Figures:   posting.Figures(),
			})
		}
	}
	return records
}

func (s *Server) listUsageRecords(ctx context.Context, in *struct {
	InPeriod
	Cursor string `query:"cursor" maxLength:"512" doc:"The next_cursor of the page before."`
	Limit  int    `query:"limit" minimum:"1" maximum:"1000" default:"100" doc:"Records that were committed together stay together, so a page may hold a few more."`
},
) (*huma.StreamResponse, error) {
	span, err := in.span()
	cursor, cursorErr := db.DecodeCursor(in.Cursor)
	if err := cmp.Or(cursorErr, err); err != nil {
		return nil, err
	}
	// The cursor wins over from, because the default from changes when a month ends, perhaps between two pages.
	after := cmp.Or(cursor, db.TimeCursor(span.From))
	if in.wantsCSV() {
		return s.recordsAsCSV(in.Tenant, after, span.To), nil
	}
	page := List[UsageRecord]{Data: []UsageRecord{}}
	for row, err := range bill.Rows(ctx, s.DB, in.Tenant, after, span.To, in.Limit/4+8) {
		if err != nil {
			return nil, err
		}
		records := recordsOf(in.Tenant, row)
		if len(page.Data) >= in.Limit && records != nil {
			page.NextCursor = new(db.EncodeCursor(after))
			break
		}
		page.Data = append(page.Data, records...)
		after = row.Cursor
	}
	return jsonResponse(http.StatusOK, page), nil
}
