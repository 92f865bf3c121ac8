package bill

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shopspring/decimal"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/period"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// MaxGroups bounds a report, which is made in memory.
const MaxGroups = 100_000

const day = 24 * time.Hour

// Span is a stretch of time that includes its start and not its end.
type Span struct{ From, To time.Time }

// Dimension is something to group by.
type Dimension string

// The dimensions.
const (
	Day    Dimension = "day"
	Tenant Dimension = "tenant"
	Agent  Dimension = "agent"
	Model  Dimension = "model"
	User   Dimension = "user"
)

// Dimensions is in the order by which groups are sorted.
var Dimensions = [...]Dimension{Day, Tenant, Agent, Model, User}

// Labels has a group's value for each of the Dimensions. It is empty for those that are not grouped by.
type Labels [len(Dimensions)]string

// Group is one line of a report.
type Group struct {
	Labels
	usage.Sum
}

type report struct {
	records *db.DB
	span    Span
	by      []Dimension
	// user, if set, leaves out everyone else.
	user string

	mu   sync.Mutex
	sums map[Labels]usage.Sum
}

// Report adds up what some tenants recorded in a span. Whole days come from the totals, and only the rest from rows.
func Report(ctx context.Context, records *db.DB, tenants []string, span Span, by []Dimension) ([]Group, error) {
	r := &report{records: records, span: span, by: by, sums: map[Labels]usage.Sum{}}
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(concurrency / 4)
	for _, tenant := range tenants {
		reads.Go(func() error { return r.addTenant(ctx, tenant) })
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	var groups []Group
	inOrder := func(a, b Labels) int { return slices.Compare(a[:], b[:]) }
	for _, labels := range slices.SortedFunc(maps.Keys(r.sums), inOrder) {
		if sum := r.sums[labels]; sum != (usage.Sum{}) {
			groups = append(groups, Group{labels, sum})
		}
	}
	return groups, nil
}

// MonthCost is what a tenant has recorded in a month, or one of its users. It reads no other user's totals.
func MonthCost(ctx context.Context, records *db.DB, tenant, user string, month time.Time) (decimal.Decimal, error) {
	sum, err := sumOf(ctx, records, tenant, user, Span{period.Month.Start(month), period.Month.End(month)})
	return sum.CostOrZero(), err
}

func sumOf(ctx context.Context, records *db.DB, tenant, user string, span Span) (usage.Sum, error) {
	r := &report{records: records, span: span, user: user, sums: map[Labels]usage.Sum{}}
	err := r.addTenant(ctx, tenant)
	return r.sums[Labels{}], err
}

func (r *report) add(tenant string, group GroupKey, sum usage.Sum) error {
	if r.user != "" && group.User != r.user {
		return nil
	}
	labels := Labels{group.Period, tenant, group.Agent, group.Model, group.User}
	if !group.Reverses.IsZero() {
		labels[0] = dayOf(group.Reverses)
		if group.Reverses.Before(r.span.From) {
			return nil
		}
	}
	for i, dimension := range Dimensions {
		if !slices.Contains(r.by, dimension) {
			labels[i] = ""
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sums[labels] = r.sums[labels].Plus(sum)
	if len(r.sums) > MaxGroups {
		return apierr.Invalid(
			"group_by",
			"this makes more than %d groups; group by less, or ask for a shorter time",
			MaxGroups,
		)
	}
	return nil
}

func (r *report) addTenant(ctx context.Context, tenant string) error {
	grain := ByModel
	if slices.Contains(r.by, User) || r.user != "" {
		grain = ByUser
	}
	// The state is read first. Every total that is read afterwards then includes the rows up to its Through.
	state, _, err := readState(ctx, r.records, tenant)
	if err != nil {
		return err
	}
	state.rewind(time.Now())
	whole := Span{r.span.From.Add(day - 1).Truncate(day), r.span.To.Truncate(day)}
	if time.Since(r.span.To) < time.Minute && !r.span.To.Before(state.Closed) {
		// The totals are minutes behind, so they have nothing from after the span, and its last day's can be used.
		whole.To = r.span.To.Add(day - 1).Truncate(day)
	}
	if !whole.From.Before(whole.To) {
		return r.addRows(ctx, tenant, grain, db.TimeCursor(r.span.From), r.span.To, nil)
	}
	ahead := map[GroupKey]string{}
	err = r.visitTotals(ctx, tenant, grain, whole, func(total Total) error {
		total = state.valid(total)
		if total.Through > state.Through {
			ahead[total.GroupKey] = total.Through
		}
		return r.add(tenant, total.GroupKey, total.Sum)
	})
	if err != nil {
		return err
	}
	if err := r.addRows(ctx, tenant, grain, db.TimeCursor(r.span.From), whole.From, nil); err != nil {
		return err
	}
	untotalled := min(max(state.Through, db.TimeCursor(whole.From)), db.TimeCursor(whole.To))
	return r.addRows(ctx, tenant, grain, untotalled, r.span.To, ahead)
}

// visitTotals finds one user's totals from the tenant's, which name each day's agents and models.
func (r *report) visitTotals(
	ctx context.Context,
	tenant string,
	grain Grain,
	days Span,
	visit func(Total) error,
) error {
	if r.user == "" {
		return visitTotals(ctx, r.records, tenant, grain, dayOf(days.From), dayOf(days.To), visit)
	}
	return visitTotals(ctx, r.records, tenant, ByModel, dayOf(days.From), dayOf(days.To), func(all Total) error {
		// A total that takes back a count has no cost.
		if !all.Reverses.IsZero() {
			return nil
		}
		all.User = r.user
		own, _, err := readTotal(ctx, r.records, tenant, ByUser, all.GroupKey)
		if err != nil {
			return err
		}
		return visit(own)
	})
}

// addRows adds the rows after a cursor. ahead has the totals that are past the state's Through; their rows are skipped.
func (r *report) addRows(
	ctx context.Context,
	tenant string,
	grain Grain,
	after string,
	to time.Time,
	ahead map[GroupKey]string,
) error {
	for row, err := range Rows(ctx, r.records, tenant, after, to, rowsPerShard) {
		if err != nil {
			return err
		}
		for _, l := range lines([]Row{row}) {
			group := l.group(grain)
			if l.Cursor <= ahead[group] || !l.Reverses.IsZero() && l.Reverses.Before(r.span.From) {
				continue
			}
			if err := r.add(tenant, group, l.Sum); err != nil {
				return err
			}
		}
	}
	return nil
}
