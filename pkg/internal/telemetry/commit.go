package telemetry

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// overdueRepeats is how many redeliveries make work overdue: about five minutes, by default. One or two are usual after
// a lost message or a long delay.
const overdueRepeats = 3

var endMetrics = map[session.Status]stackspec.Metric{
	session.Completed: stackspec.TurnsCompleted,
	session.Failed:    stackspec.TurnsFailed,
	session.Cancelled: stackspec.TurnsCancelled,
}

// Committed writes the logs, metrics and spans for a decision that has been stored. A crash may lose them, so only the
// ledger and the bill are exact.
func Committed(ctx context.Context, decision *session.Decision) {
	for _, ev := range decision.Events {
		ctx := context.WithValue(ctx, subjectKey{}, Subject{Ref: decision.Head.Ref, TurnID: ev.TurnID})
		for _, turn := range decision.Turns {
			if turn.ID == ev.TurnID && ev.EndsTurn() {
				turnEnded(ctx, decision.Head, turn)
			}
		}
		if slog.Default().Enabled(ctx, slog.LevelWarn) {
			logEvent(ctx, ev)
		}
	}
	for _, posting := range decision.Postings {
		if posting.Seq == 0 {
			continue
		}
		attrs := []slog.Attr{
			slog.String("model", posting.Model),
			Measure(stackspec.InputTokens, float64(posting.Tokens.AllInput())),
			Measure(stackspec.OutputTokens, float64(*cmp.Or(posting.Tokens.Output, new(int64(0))))),
		}
		if posting.Cost != nil {
			attrs = append(attrs, Measure(stackspec.CostUSD, posting.Cost.InexactFloat64()))
		}
		slog.LogAttrs(
			About(ctx, Subject{Ref: decision.Head.Ref, TurnID: posting.TurnID}),
			slog.LevelInfo,
			event.UsageRecorded{}.EventType(),
			attrs...)
	}
}

func turnEnded(ctx context.Context, head session.Head, turn *session.Turn) {
	attrs := []slog.Attr{
		slog.String("agent", head.Agent), slog.String("stop_reason", turn.StopReason), Measure(endMetrics[turn.Status], 1),
		Measure(stackspec.TurnSeconds, turn.EndedAt.Sub(turn.CreatedAt).Seconds()),
	}
	if turn.Error != nil {
		attrs = append(attrs, slog.String("code", turn.Error.Code), Content("message", turn.Error.Message))
	}
	slog.LogAttrs(endTurnSpan(ctx, head, turn), slog.LevelInfo, "turn."+string(turn.Status), attrs...)
}

func logEvent(ctx context.Context, ev event.Event) {
	if event.Is[event.TurnAccepted](ev) {
		slog.InfoContext(ctx, ev.Type)
	}
	asks := event.Is[event.ResolutionRequested](ev)
	finishes := event.Is[event.ToolFinished](ev)
	if !asks && !finishes && !event.Is[event.ApprovalRequested](ev) {
		return
	}
	var call struct {
		ID          string `json:"call_id"`
		Name        string
		Outcome     event.Outcome
		DuplicateOf string `json:"duplicate_of"`
		ChildID     string `json:"child_session_id"`
		event.Relayed
	}
	_ = json.Unmarshal(ev.Data, &call)
	// A child session has logged its own.
	if call.SessionID != "" {
		return
	}
	// The tool's name comes from a model or an agent, so it is logged as content.
	level := slog.LevelInfo
	attrs := []slog.Attr{Content("tool", call.Name)}
	if finishes {
		attrs = append(attrs, slog.Any("outcome", call.Outcome), Measure(stackspec.ToolCalls, 1))
	}
	// The call that is repeated, or the child's own calls, raise the alarm if there is cause.
	if asks || call.Outcome == event.OutcomeUnknown && call.DuplicateOf == "" && call.ChildID == "" {
		level = slog.LevelWarn
		attrs = append(attrs, Measure(stackspec.UnknownOutcomes, 1))
	}
	slog.LogAttrs(About(ctx, Subject{CallID: call.ID}), level, ev.Type, attrs...)
}

// WakeSent logs a warning if nobody has acted on a wake-up for minutes. It skips batch turns, which are meant to wait.
func WakeSent(ctx context.Context, wake session.Wake) {
	if wake.Repeats >= overdueRepeats && !wake.Batch {
		slog.WarnContext(
			AboutWake(ctx, wake),
			"work is overdue",
			"worker", wake.Worker,
			"repeats", wake.Repeats,
			Measure(stackspec.OverdueWork, 1),
		)
	}
}
