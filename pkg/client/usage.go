package client

import (
	"context"
	"io"
	"iter"
	"net/url"
	"strings"
	"time"
)

// Figures are tokens and their cost. What is not known is nil, which is not zero.
type Figures struct {
	// InputTokens excludes both cache figures, and ReasoningTokens is part of OutputTokens.
	InputTokens      *int64 `json:"input_tokens"`
	OutputTokens     *int64 `json:"output_tokens"`
	CacheReadTokens  *int64 `json:"cache_read_tokens"`
	CacheWriteTokens *int64 `json:"cache_write_tokens"`
	ReasoningTokens  *int64 `json:"reasoning_tokens"`
	// CostUSD is a decimal number.
	CostUSD *string `json:"cost_usd"`
}

// Usage is figures with their status: pending, final or unknown.
type Usage struct {
	Status string `json:"status"`
	Figures
}

// UsageQuery asks for a period of the bill. By default that is this month so far.
type UsageQuery struct {
	// From is included, and To is not.
	From, To time.Time
	// GroupBy has any of day, agent, model, user and tenant. It is only for a report.
	GroupBy []string
}

// UsageTotal is a sum of records, with counts of the turns that they are for.
type UsageTotal struct {
	Usage
	// PricedCostUSD is set only if CostUSD is not. It is the cost of those tokens that have a price.
	PricedCostUSD *string `json:"priced_cost_usd,omitempty"`
	Turns         int64   `json:"turns"`
	TurnsPending  int64   `json:"turns_pending"`
	TurnsUnknown  int64   `json:"turns_unknown"`
}

// UsageGroup is a total with what it is grouped by.
type UsageGroup struct {
	Day    string `json:"day,omitempty"`
	Tenant string `json:"tenant,omitempty"`
	Agent  string `json:"agent,omitempty"`
	Model  string `json:"model,omitempty"`
	User   string `json:"user,omitempty"`
	UsageTotal
}

// UsageReport is the bill for a period.
type UsageReport struct {
	From   time.Time    `json:"from"`
	To     time.Time    `json:"to"`
	Groups []UsageGroup `json:"data"`
	Total  UsageTotal   `json:"total"`
}

// UsageRecord is one change to a turn's usage. A correction is another record, and may be negative.
type UsageRecord struct {
	ID        string    `json:"id"`
	Time      time.Time `json:"time"`
	Tenant    string    `json:"tenant"`
	SessionID string    `json:"session_id"`
	TurnID    string    `json:"turn_id"`
	Seq       int64     `json:"seq"`
	Kind      string    `json:"kind"`
	Agent     string    `json:"agent"`
	Model     string    `json:"model"`
	User      string    `json:"user"`
	Figures
}

func (q UsageQuery) with(pairs ...string) url.Values { return periodQuery(q.From, q.To, pairs...) }

func periodQuery(from, to time.Time, pairs ...string) url.Values {
	for name, at := range map[string]time.Time{"from": from, "to": to} {
		if !at.IsZero() {
			pairs = append(pairs, name, at.UTC().Format(time.RFC3339Nano))
		}
	}
	return query(pairs...)
}

// Usage adds up a period.
func (c *Client) Usage(ctx context.Context, q UsageQuery) (UsageReport, error) {
	r := request{path: "/v1/usage?" + q.with("group_by", strings.Join(q.GroupBy, ",")).Encode()}
	return fetch[UsageReport](ctx, c, r)
}

// UsageCSV writes what Usage gives as CSV.
func (c *Client) UsageCSV(ctx context.Context, q UsageQuery, out io.Writer) error {
	parameters := q.with("group_by", strings.Join(q.GroupBy, ","), "format", "csv")
	return c.copy(ctx, request{path: "/v1/usage?" + parameters.Encode()}, out)
}

// UsageRecords lists a period's records, oldest first.
func (c *Client) UsageRecords(ctx context.Context, q UsageQuery) iter.Seq2[UsageRecord, error] {
	return list[UsageRecord](ctx, c, "/v1/usage/records", q.with("limit", "1000"), "cursor")
}

// UsageRecordsCSV writes what UsageRecords gives as CSV.
func (c *Client) UsageRecordsCSV(ctx context.Context, q UsageQuery, out io.Writer) error {
	return c.copy(ctx, request{path: "/v1/usage/records?" + q.with("format", "csv").Encode()}, out)
}
