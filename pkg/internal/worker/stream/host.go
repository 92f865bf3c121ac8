package stream

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"reflect"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/agents"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/pace"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool/gate"
	"github.com/turnbook/turnbook/pkg/internal/tool/redact"
	"github.com/turnbook/turnbook/pkg/internal/usage"
	"github.com/turnbook/turnbook/pkg/internal/worker"
)

// maxSendTime bounds one request that changes anything, however long the lease is.
const maxSendTime = 30 * time.Second

// host implements the hosts of package provider for one hop: one claim of one turn, until the worker leaves.
type host struct {
	// ctx is never cancelled: what the driver has learnt is committed even when it is told to stop.
	ctx    context.Context
	engine *engine.Engine
	config *config.Config
	agent  *agents.Pinned
	// model is the agent on the model that the turn is on, which may be a fallback.
	model  *config.Agent
	heard  *lastHeard
	claim  *claim
	redact redact.Filter
	head   session.Head
	active session.Active
	deltas *deltaWriter
	// previews has the messages whose deltas are being redacted, by id.
	previews map[string]*redact.Stream
	// setting is what the gate judges calls in.
	setting gate.Setting
	changed chan struct{}

	// conversation is for our own loop, which sends all of it.
	conversation    *ledger.Reader
	maxHistoryBytes int64

	// What the ledger already has of this turn, up to the event readThrough. A driver may report it all again.
	readThrough, inputSeq int64
	// hasInstructions means that the turn adds instructions of its own.
	hasInstructions bool
	known           map[eventID]bool
	// calls is keyed by the provider's id of a call, and byOurID by ours.
	calls, byOurID map[string]*knownCall
	modelCalls     int
	answer         string
	// answerSeq is the ledger's last message of this turn that is not empty.
	answerSeq int64
	origin    session.Origin
	// answerIsFinal means that the answer came after the last tool call.
	answerIsFinal bool
	wantsJSON     bool
	// rejected is the turn's last answer.rejected, at rejectedSeq.
	rejected    event.AnswerRejected
	rejectedSeq int64
	// hasActed means that the agent has said or done something in this turn.
	hasActed bool
	// spent is the turn's cost when the hop began.
	spent usage.Tally
	// used is this hop's tokens, unless the provider counts by the turn.
	used  usage.Tokens
	pacer *pace.Pacer
	// estimatedTokens is what this hop has taken of its provider's quota.
	estimatedTokens int64

	// chunk is set while the driver is made to write a summary, and not to run the turn.
	chunk *chunk

	// staged is the next report. After each commit it is reset to emptyReport.
	emptyReport, staged session.Report
	// commitErr is set once it is unknown whether a commit was stored. Nothing may be reported after that.
	commitErr error
}

func newHost(ctx context.Context, runtime worker.Runtime, claimed *claim) (*host, error) {
	head := &claimed.head
	h := &host{
		ctx:     ctx,
		engine:  runtime.Engine,
		config:  runtime.Config,
		claim:   claimed,
		redact:  runtime.Redact,
		head:    *head,
		active:  *head.Active,
		known:   map[eventID]bool{},
		calls:   map[string]*knownCall{},
		byOurID: map[string]*knownCall{},
		emptyReport: session.Report{
			Owner:      head.Stream.Lease.Owner,
			TurnID:     head.Active.ID,
			Generation: head.Binding.Generation,
		},
	}
	h.maxHistoryBytes = runtime.MaxHistoryBytes
	h.setting = gate.SettingOf(runtime.Config, *head)
	h.pacer = runtime.Pacer
	h.staged = h.emptyReport
	var err error
	h.agent, err = runtime.Agents.Pinned(ctx, h.active.Pin.Hash)
	if err != nil {
		return nil, err
	}
	h.model = &h.agent.Agent
	if h.active.Fallback > 0 {
		h.model = new(h.agent.OnModel(h.active.Fallback))
	}
	if err := h.readTurnSoFar(); err != nil {
		return nil, err
	}
	turn, err := claimed.writer.Turn(ctx, h.active.ID)
	if turn == nil {
		return nil, cmp.Or(err, error(session.NoTurn(head.Ref, h.active.ID)))
	}
	h.inputSeq = turn.AcceptedSeq
	h.hasInstructions = turn.InstructionsHash != ""
	h.origin = turn.Origin
	h.wantsJSON = turn.WantsJSON
	h.spent = turn.Spent
	h.deltas = startDeltaWriter(ctx, h.engine, h.head)
	return h, nil
}

func (h *host) AddUsage(reading usage.Reading) {
	h.staged.Reading = new(h.priced(reading))
	if tokens := h.staged.Reading.Tokens; tokens != nil && h.active.Pin.Mode != session.Hosted {
		h.used = h.used.Plus(*tokens)
	}
}

func (h *host) priced(reading usage.Reading) usage.Reading {
	return h.config.Priced(reading, h.origin.Model, *h.model)
}

func (h *host) Checkpoint(state any) {
	var err error
	h.staged.Checkpoint, err = plainjson.Marshal(state)
	h.commitErr = errors.Join(h.commitErr, err)
}

func (h *host) SetOrigin(origin session.Origin) {
	origin.Model = plainjson.Cut(origin.Model, usage.MaxModelBytes)
	if !reflect.DeepEqual(origin, h.origin) {
		h.origin = origin
		h.staged.Origin = &origin
	}
}

func (h *host) Emit(data event.Payload) {
	data = h.redactedEvent(data)
	if isNew := h.observe(data); isNew && h.chunk == nil {
		h.staged.Events = append(h.staged.Events, data)
	}
}

func (h *host) Call(call provider.Call) {
	h.hasActed = true
	known := h.calls[call.ID]
	if known == nil {
		h.calls[call.ID] = &knownCall{}
		call.Result = h.redacted("", call)
		h.staged.Calls = append(h.staged.Calls, h.judge(call))
		return
	}
	staged := slices.IndexFunc(
		h.staged.Calls,
		func(request session.CallRequest) bool { return request.ProviderCallID == call.ID },
	)
	switch open := h.head.Call(known.id); {
	case staged >= 0:
		h.staged.Calls[staged].Result = cmp.Or(h.staged.Calls[staged].Result, h.redacted("", call))
	case open == nil || open.State == session.Started:
	case call.Result != nil:
		h.staged.Answered = append(
			h.staged.Answered,
			session.PostResult{CallID: known.id, Result: *h.redacted(known.id, call)},
		)
	case open.State == session.AwaitingApproval && open.Confirm:
		if verdict := h.judge(call).Verdict; verdict == event.Allow || verdict == event.Deny {
			h.staged.Decided = append(
				h.staged.Decided,
				session.ResolveApproval{CallID: known.id, Decision: verdict, Author: event.Author{Actor: "the provider"}},
			)
		}
	case call.Verdict == event.Deny:
		denial := event.Result{Outcome: event.OutcomeDenied, Output: cmp.Or(open.Denial, h.judge(call).Reason)}
		h.staged.Answered = append(h.staged.Answered, session.PostResult{CallID: known.id, Result: denial})
	}
}

func (h *host) judge(call provider.Call) session.CallRequest {
	return h.agent.Gate.Judge(call, h.setting)
}

func (h *host) Reasoned() { h.deltas.noteReasoning() }

func (h *host) Delta(messageID, text string) {
	h.heard.note()
	if h.chunk == nil && !h.known[eventIDOf(event.Message{MessageID: messageID})] {
		if shown := h.previewable(messageID, text); shown != "" || text == "" {
			h.deltas.add(messageID, shown)
		}
	}
}

func (h *host) SendBy() (time.Time, error) {
	if h.head.Stream.Lease.NeedsRenewal(time.Now(), h.engine.Timing.Lease) {
		head, err := h.claim.writer.Apply(h.ctx, session.KeepStream{Owner: h.staged.Owner})
		if err != nil {
			return time.Time{}, err
		}
		h.head = head
	}
	now := engine.Now()
	return now.Add(min(maxSendTime, h.head.Stream.Lease.Until.Sub(now))), nil
}

func (h *host) Commit() error {
	if reflect.DeepEqual(h.staged, h.emptyReport) {
		return h.commitErr
	}
	return h.report(0, nil)
}

func (h *host) CommitIntent() error           { return h.report(session.Sending, nil) }
func (h *host) WithdrawIntent() error         { return h.report(session.NotSent, nil) }
func (h *host) leave(exit session.Exit) error { return h.report(0, exit) }

func (h *host) report(intent session.Intent, exit session.Exit) error {
	if h.commitErr != nil {
		return h.commitErr
	}
	staged := h.staged
	report := staged
	report.Seq++
	report.Intent = intent
	report.Exit = exit
	report.HeardAt = h.heard.at()
	h.emptyReport.Seq = report.Seq
	h.staged = h.emptyReport

	h.deltas.flush()
	if report.Continues() {
		var err error
		// The model's answer and usage must be committed even so. The next hop checks the budget again.
		report.SpendLimits, err = h.limits()
		if err != nil {
			slog.WarnContext(h.ctx, "the tenant's spending could not be read", "error", err)
		}
	}
	head, err := h.claim.commit(h.ctx, report)
	if errors.Is(err, session.ErrTurnOver) {
		// The next model call was refused, but the last one must still be billed.
		h.staged.Reading = report.Reading
		return err
	}
	if _, isRefused := errors.AsType[*session.BudgetError](err); isRefused {
		// Nothing was stored, so the rest goes with the next report.
		h.staged = staged
		h.staged.Seq = report.Seq
		h.staged.WorstCase = nil
		return err
	}
	if err != nil {
		h.commitErr = err
		return err
	}
	saved := h.head.Binding.Saved
	h.head = head
	h.dropSuperseded(saved, report)
	if exit != nil {
		return nil
	}
	if (len(report.Calls)+len(report.Decided)+len(report.Answered) > 0 || h.active.Pin.Mode == session.ResidentChild) &&
		head.Active != nil {
		// The calls now have ids of ours, and perhaps an end or a decision.
		if err := h.catchUp(h.reader()); err != nil {
			return err
		}
	}
	if head.Active == nil {
		return session.ErrTurnOver
	}
	h.deltas.follow(head.Active.DeltaFloor)
	return nil
}
