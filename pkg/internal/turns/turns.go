// Package turns accepts turns and results for a session, whether they come from the HTTP API, a producer or a front
// end. It checks them all by the same rules, and hands them to the engine.
package turns

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/agents"
	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
	"github.com/turnbook/turnbook/pkg/internal/tool/redact"
)

// Service accepts turns, and answers to their calls.
type Service struct {
	Config *config.Config
	Engine *engine.Engine
	Agents *agents.Directory
	Redact redact.Filter
}

// Submission is a turn that somebody asks for.
type Submission struct {
	Ref session.Ref
	// Key is the idempotency key. Without one, the turn is always a new one.
	Key     string
	Request session.TurnRequest
	// Streamed means that the caller reads the turn as a stream, and so wants its text as it is written.
	Streamed bool
	// FrontTools is what Directory.StoreFrontTools returned, if a front end has brought tools.
	FrontTools string
}

// Accept stores a turn, or finds the one that its key has made before. The turn will reach a terminal event.
func (s *Service) Accept(ctx context.Context, sub Submission) (turnID string, _ error) {
	request, err := s.Normalize(sub.Ref.Tenant, sub.Request)
	if err != nil {
		return "", err
	}
	accept := session.Accept{
		TurnID:     session.TurnID(sub.Ref, cmp.Or(sub.Key, rand.Text())),
		Key:        sub.Key,
		Request:    request,
		Streamed:   sub.Streamed,
		FrontTools: sub.FrontTools,
	}
	writer := s.Engine.Writer(sub.Ref)
	head, err := writer.LoadWithTurn(ctx, accept.TurnID)
	if err != nil {
		return "", err
	}
	user := request.User
	if head.Exists() {
		user = head.User
	}
	if s.Redact.AppliesTo(config.Input) {
		accept.Unredacted = &request
		accept.Request, err = s.redactRequest(ctx, sub.Ref, user, request)
	}
	if err != nil {
		return "", err
	}
	// A bad agent does not end this early, because a repeated request must find its turn even if the agent has gone.
	agent, err := s.findAgent(ctx, head, request.Agent)
	if err == nil {
		err = s.CheckTurn(sub.Ref.Tenant, agent, user, request.Input)
	}
	accept.AgentErr = err
	if err == nil {
		s.plan(ctx, &accept, agent)
	}
	_, err = writer.Apply(ctx, accept)
	return accept.TurnID, err
}

func (s *Service) redactRequest(
	ctx context.Context, ref session.Ref, user string, request session.TurnRequest,
) (_ session.TurnRequest, err error) {
	request.Input, err = s.Redact.Input(ctx, ref, user, request.Input)
	if err != nil {
		return request, err
	}
	err = s.redactTexts(ctx, ref, user, &request.Context, &request.Instructions)
	return request, err
}

func (s *Service) redactTexts(ctx context.Context, ref session.Ref, user string, texts ...*string) (err error) {
	for _, text := range texts {
		*text, err = s.Redact.InputText(ctx, ref, user, *text)
		if err != nil {
			return err
		}
	}
	return nil
}

// plan fills in what a new turn takes from its agent.
func (s *Service) plan(ctx context.Context, accept *session.Accept, agent *config.Agent) {
	accept.Notify = s.Config.Subscriptions(slices.Concat(agent.Notify, accept.Request.Notify)...)
	accept.Agent = agent.Name
	accept.Mode = agents.ModeOf(agent.Provider)
	accept.Span = telemetry.PlanTurnSpan(ctx, *agent)
}

// CheckTurn refuses an input that the agent cannot take, and a missing user where one is needed.
func (s *Service) CheckTurn(tenant string, agent *config.Agent, user string, input []event.Part) error {
	return cmp.Or(checkInput(agent, input), s.Config.CheckUser(tenant, user))
}

// Normalize checks a request, and gives equal requests one form, so that a repeat has the hash of the first.
func (s *Service) Normalize(tenant string, request session.TurnRequest) (session.TurnRequest, error) {
	outputSchema, err := readOutputSchema(request.OutputSchema)
	err = cmp.Or(
		err,
		ids.CheckUser(request.User),
		NormalizeMetadata(request.Metadata),
		s.checkTargets(tenant, request.Notify),
	)
	request.OutputSchema = outputSchema
	request.Context = strings.TrimSpace(request.Context)
	request.IfBusy = cmp.Or(request.IfBusy, session.Enqueue)
	request.Notify = slices.Compact(slices.Sorted(slices.Values(request.Notify)))
	request.RunAt = request.RunAt.UTC().Truncate(time.Millisecond)
	if err == nil && !request.RunAt.IsZero() && request.IfBusy != session.Enqueue {
		err = apierr.Invalid("if_busy", "a turn with run_at joins the queue at its time; leave one of the two out")
	}
	if len(request.Metadata) == 0 {
		request.Metadata = nil
	}
	return request, err
}

func (s *Service) checkTargets(tenant string, targets []string) error {
	if len(targets) > event.MaxTargets {
		return apierr.Invalid("notify", "it is over the limit of %d targets; name fewer", event.MaxTargets)
	}
	for i, name := range targets {
		if _, declared := s.Config.For(tenant).Notify[name]; !declared {
			return apierr.Invalid(
				fmt.Sprintf("notify[%d]", i),
				"there is no target %q; use one that the config declares under notify",
				apierr.Shorten(name),
			)
		}
	}
	return nil
}

func checkInput(agent *config.Agent, input []event.Part) error {
	i := slices.IndexFunc(input, func(part event.Part) bool {
		return part.Type == event.DocumentPart && !part.GoesAsText()
	})
	if i < 0 || agent.Provider.Capabilities().Documents {
		return nil
	}
	return apierr.Invalid(
		fmt.Sprintf("input[%d].type", i),
		"a provider of kind %s takes no documents; send text",
		agent.Provider.Kind,
	)
}

// Agent finds an agent by name. With no name, it finds the session's agent.
func (s *Service) Agent(ctx context.Context, ref session.Ref, name string) (*config.Agent, error) {
	if name != "" {
		return s.Agents.Find(ctx, ref.Tenant, name)
	}
	snapshot, err := s.Engine.Ledger.Load(ctx, ref)
	if err != nil {
		return nil, err
	}
	return s.findAgent(ctx, snapshot.Head, "")
}

func (s *Service) findAgent(ctx context.Context, head session.Head, name string) (*config.Agent, error) {
	name = cmp.Or(name, head.Agent)
	if name == "" {
		return nil, session.NoSession(head.Ref).WithField("agent")
	}
	return s.Agents.Find(ctx, head.Ref.Tenant, name)
}

// Open opens a session without a turn, or confirms that it is open with the same options.
func (s *Service) Open(
	ctx context.Context, who auth.Caller, ref session.Ref, options session.Open,
) (_ session.Head, isNew bool, _ error) {
	if err := cmp.Or(ids.CheckUser(options.User), NormalizeMetadata(options.Details.Metadata)); err != nil {
		return session.Head{}, false, err
	}
	if options.Details.PermissionPolicy == event.AllowAll && !who.Has(auth.ScopeApprove) {
		refusal := auth.LacksScope(auth.ScopeApprove, "a session with allow_all")
		return session.Head{}, false, refusal.WithField("permission_policy")
	}
	if err := s.redactOptions(ctx, ref, &options); err != nil {
		return session.Head{}, false, err
	}
	writer := s.Engine.Writer(ref)
	before, err := writer.Load(ctx)
	if err != nil {
		return session.Head{}, false, err
	}
	_, options.AgentErr = s.Agents.InWorkspace(ctx, ref.Tenant, options.Agent, options.Details.Workspace)
	options.AgentErr = cmp.Or(options.AgentErr, s.Config.CheckUser(ref.Tenant, options.User))
	head, err := writer.Apply(ctx, options)
	return head, !before.Exists(), err
}

// redactOptions leaves a fork alone, since that holds only what the ledger already has.
func (s *Service) redactOptions(ctx context.Context, ref session.Ref, options *session.Open) error {
	if options.Context != nil && options.Context.ForkedFrom.SessionID != "" {
		return nil
	}
	options.Unredacted = new(options.Details)
	err := s.redactTexts(ctx, ref, options.User, &options.Details.Title, &options.Details.Instructions)
	if err != nil || options.Context == nil {
		return err
	}
	return s.Redact.InputEntries(ctx, ref, options.User, options.Context.Messages)
}
