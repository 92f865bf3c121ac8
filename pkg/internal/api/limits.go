package api

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/shopspring/decimal"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/bill"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/period"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool/gate"
)

// Limits is what is left of the tool limits, and of the monthly budgets.
type Limits struct {
	Data    []ToolLimit   `json:"data" nullable:"false"`
	Budgets []MonthBudget `json:"budgets" nullable:"false"`
}

// Allowance is how much of a limit has been taken. The figures are decimal numbers.
type Allowance struct {
	Max      string     `json:"max"`
	Used     *string    `json:"used" doc:"Includes what is reserved. Null if the request does not say for whom."`
	Left     *string    `json:"left"`
	ResetsAt *time.Time `json:"resets_at"`
}

// ToolLimit is one of a tool's limits.
type ToolLimit struct {
	Tool   string        `json:"tool"`
	Sum    *string       `json:"sum" doc:"The argument that is added up. Null if calls are counted."`
	Per    string        `json:"per" doc:"session, user, tenant or arguments.NAME."`
	Period *string       `json:"period" doc:"hour, day or month. Null for the life of a session."`
	Then   event.Verdict `json:"then" enum:"deny,ask"`
	Allowance
}

// MonthBudget is the tenant's or a user's budget, in USD.
type MonthBudget struct {
	Per    string `json:"per" enum:"tenant,user"`
	Strict bool   `json:"strict"`
	Allowance
}

func (a *Allowance) take(limit, used decimal.Decimal) {
	a.Used = new(used.String())
	a.Left = new(decimal.Max(decimal.Zero, limit.Sub(used)).String())
}

type limitsRequest struct {
	InTenant
	User      string `query:"user" doc:"For the limits per user. The default is the session's."`
	SessionID string `query:"session_id" doc:"For the limits per session."`
	Arguments string `query:"arguments" maxLength:"4096" doc:"For the limits per argument: a JSON object with its value."`
}

func (s *Server) routeLimits(api huma.API) {
	route(api, operation("read-limits", http.MethodGet, "/v1/limits", "Read what is left of limits and budgets"),
		s.readLimits)
}

func (s *Server) readLimits(ctx context.Context, in *limitsRequest) (*reply[Limits], error) {
	if err := cmp.Or(in.check(), ids.CheckUser(in.User)); err != nil {
		return nil, err
	}
	var given map[string]json.RawMessage
	if in.Arguments != "" && json.Unmarshal([]byte(in.Arguments), &given) != nil {
		return nil, apierr.Invalid("arguments", `send a JSON object, such as {"order_id": "1042"}`)
	}
	snapshot := s.Engine.Ledger.Unread(session.Ref{Tenant: in.Tenant})
	if in.SessionID != "" {
		var err error
		snapshot.Head, err = s.head(ctx, InSession{in.InTenant, in.SessionID})
		if err != nil {
			return nil, err
		}
	}
	setting := gate.Setting{User: cmp.Or(in.User, snapshot.User)}
	limits := Limits{Data: []ToolLimit{}}
	for _, tool := range s.Config.For(in.Tenant).LimitedTools() {
		for _, written := range tool.Limits {
			limit, noSubject := setting.Limit(tool.Name, written, json.RawMessage(in.Arguments))
			isUnnamed := noSubject != nil || limit.InSession && in.SessionID == ""
			shown := showLimit(tool.Name, written)
			if !isUnnamed {
				counter, err := snapshot.Counter(ctx, limit.Key(engine.Now()))
				if err != nil {
					return nil, err
				}
				shown.take(limit.Max, counter.Used)
			}
			limits.Data = append(limits.Data, shown)
		}
	}
	var err error
	limits.Budgets, err = s.readBudgets(ctx, &snapshot, setting.User)
	return ok(limits, err)
}

func showLimit(tool string, limit config.Limit) ToolLimit {
	return ToolLimit{
		Tool:      tool,
		Sum:       plainjson.OrNull(limit.Sum),
		Per:       limit.Per,
		Period:    plainjson.OrNull(string(limit.Period)),
		Then:      limit.Then,
		Allowance: Allowance{Max: limit.Max.String(), ResetsAt: plainjson.OrNull(limit.Period.End(engine.Now()))},
	}
}

func (s *Server) readBudgets(ctx context.Context, snapshot *ledger.Snapshot, user string) ([]MonthBudget, error) {
	monthly := s.Config.MonthBudgets(snapshot.Ref.Tenant)
	now := engine.Now()
	budgets := []MonthBudget{}
	for _, budget := range []struct {
		per, spender string
		limit        *decimal.Decimal
	}{{config.PerTenant, "", monthly.Tenant}, {config.PerUser, user, monthly.User}} {
		if budget.limit == nil {
			continue
		}
		shown := MonthBudget{budget.per, monthly.Strict, Allowance{
			Max: budget.limit.String(), ResetsAt: new(period.Month.End(now)),
		}}
		if budget.per == config.PerTenant || user != "" {
			used, err := s.budgetUsed(ctx, snapshot, budget.spender, monthly.Strict)
			if err != nil {
				return nil, err
			}
			shown.take(*budget.limit, used)
		}
		budgets = append(budgets, shown)
	}
	return budgets, nil
}

func (s *Server) budgetUsed(
	ctx context.Context, snapshot *ledger.Snapshot, spender string, isStrict bool,
) (decimal.Decimal, error) {
	if !isStrict {
		return bill.MonthCost(ctx, s.DB, snapshot.Ref.Tenant, spender, engine.Now())
	}
	counter, err := snapshot.Spending(ctx, spender, engine.Now())
	if err != nil {
		return decimal.Zero, err
	}
	return decimal.Sum(counter.Used, counter.Held, counter.Kept), nil
}
