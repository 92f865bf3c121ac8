package jobs

import (
	"cmp"
	"context"

	"github.com/turnbook/turnbook/pkg/internal/session"
)

// handOff passes a turn's news on: down to its children, or up to its parent or its batch. It returns the last handoff
// that this covers.
func (w Worker) handOff(ctx context.Context, head session.Head, job *session.Job) (covered int, _ error) {
	turn, err := w.Engine.Ledger.Turn(ctx, head, job.TurnID)
	if turn == nil {
		return 0, cmp.Or(err, error(session.NoTurn(head.Ref, job.TurnID)))
	}
	report, isWhole := head.ReportOn(turn)
	covered = report.Handoff
	switch {
	case !isWhole:
		err = session.ErrStale
	case job.Kind == session.SteerChildren:
		covered = head.Handoffs
		err = w.Turns.SteerChildren(ctx, head, turn)
	case turn.Item != nil:
		err = w.Batches.Record(ctx, head.Ref.Tenant, *turn.Item, report)
	default:
		err = w.Turns.ReportToParent(ctx, head, turn, report)
	}
	if err != nil {
		return 0, err
	}
	return covered, nil
}
