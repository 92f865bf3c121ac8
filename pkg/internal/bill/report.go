package bill

import (
	"context"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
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
	session.Sum
}

type report struct {
	records *ledger.Ledger
	span    Span
	by      []Dimension

	mu   sync.Mutex
	sums map[Labels]session.Sum
}

// Report adds up what some tenants recorded in a span. Whole days come from the totals, and only the rest from rows.
func Report(ctx context.Context, records *ledger.Ledger, tenants []string, span Span, by []Dimension) ([]Group, error) {
	r := &report{records: records, span: span, by: by, sums: map[Labels]session.Sum{}}
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(concurrency / 4)
	for _, tenant := range tenants {
		reads.Go(func() error { return r.addTenant(ctx, tenant) })
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	var groups []Group
	for _, labels := range slices.SortedFunc(maps.Keys(r.sums), func(a, b Labels) int { return slices.Compare(a[:], b[:]) }) {
		if sum := r.sums[labels]; sum != (session.Sum{}) {
			groups = append(groups, Group{labels, sum})
		}
	}
	return groups, nil
}

func (r *report) add(tenant string, heading ledger.Heading, sum session.Sum) error {
	labels := Labels{heading.Period, tenant, heading.Agent, heading.Model, heading.User}
	if !heading.Reverses.IsZero() {
		if labels[0] = dayOf(heading.Reverses); heading.Reverses.Before(r.span.From) {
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
	if r.sums[labels] = r.sums[labels].Plus(sum); len(r.sums) > MaxGroups {
		return session.Invalid("group_by", "this makes more than %d groups; group by less, or ask for a shorter time", MaxGroups)
	}
	return nil
}

func (r *report) addTenant(ctx context.Context, tenant string) error {
	grain := ledger.ByModel
	if slices.Contains(r.by, User) {
		grain = ledger.ByUser
	}
	// The tab is read first, since the totals are then known to reach it at least.
	tab, _, err := r.records.Tab(ctx, tenant)
	if err != nil {
		return err
	}
	tab.Rewind(time.Now())
	whole := Span{r.span.From.Add(day - 1).Truncate(day), r.span.To.Truncate(day)}
	if time.Since(r.span.To) < time.Minute && !r.span.To.Before(tab.Closed) {
		// The totals are minutes behind, so they have nothing from after the span, and its last day's can be used.
		whole.To = r.span.To.Add(day - 1).Truncate(day)
	}
	if !whole.From.Before(whole.To) {
		return r.addRows(ctx, tenant, grain, ledger.PlaceAt(r.span.From), r.span.To, nil)
	}
	ahead := map[ledger.Heading]string{}
	err = r.records.Totals(ctx, tenant, grain, dayOf(whole.From), dayOf(whole.To), func(total ledger.Total) error {
		total = tab.Valid(total)
		if total.Through > tab.Through {
			ahead[total.Heading] = total.Through
		}
		return r.add(tenant, total.Heading, total.Sum)
	})
	if err != nil {
		return err
	}
	if err := r.addRows(ctx, tenant, grain, ledger.PlaceAt(r.span.From), whole.From, nil); err != nil {
		return err
	}
	untotalled := min(max(tab.Through, ledger.PlaceAt(whole.From)), ledger.PlaceAt(whole.To))
	return r.addRows(ctx, tenant, grain, untotalled, r.span.To, ahead)
}

// addRows leaves out what the totals that are ahead of the tab already had.
func (r *report) addRows(ctx context.Context, tenant string, grain ledger.Grain, after string, to time.Time, ahead map[ledger.Heading]string) error {
	for row, err := range Rows(ctx, r.records, tenant, after, to, rowsPerShard) {
		if err != nil {
			return err
		}
		for _, l := range lines([]ledger.Row{row}) {
			heading := l.heading(grain)
			if l.Place <= ahead[heading] || !l.Reverses.IsZero() && l.Reverses.Before(r.span.From) {
				continue
			}
			if err := r.add(tenant, heading, l.Sum); err != nil {
				return err
			}
		}
	}
	return nil
}

// Rows yields a tenant's rows after a place and before a time, oldest first.
func Rows(ctx context.Context, records *ledger.Ledger, tenant, after string, to time.Time, perShard int) iter.Seq2[ledger.Row, error] {
	return func(yield func(ledger.Row, error) bool) {
		for more := true; more; {
			rows, cut, err := records.Rows(ctx, tenant, after, ledger.PlaceAt(to), perShard)
			if more = cut; err != nil {
				yield(ledger.Row{}, err)
				return
			}
			for _, row := range rows {
				if after = row.Place; !yield(row, nil) {
					return
				}
			}
		}
	}
}
