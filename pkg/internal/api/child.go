package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// SessionAgent is what a session's ACP agent last reported about itself. Before the first turn, it is what a newly
// started agent reports.
type SessionAgent struct {
	event.AgentIdentity
	ConfigOptions []map[string]any `json:"config_options" nullable:"false" doc:"In ACP's own form, with the values that the next turn will have."`
	Settable      []string         `json:"settable" nullable:"false" doc:"The ids of the options that the operator lets callers set."`
	Revision      int64            `json:"revision"`
}

// ConfigureRequest sets config options, from the next turn on.
type ConfigureRequest struct {
	Revision int64                      `json:"revision" minimum:"0" doc:"The revision that was read."`
	Values   map[string]json.RawMessage `json:"values" minProperties:"1" maxProperties:"100" doc:"By the option's id: one of its values, or a boolean."`
}

// harmlessOptions are the categories of option that any caller may set. Others, such as a mode, may switch permission
// requests off.
var harmlessOptions = []string{"model", "thought_level"}

func (s *Server) routeChild(api huma.API) {
	const agent = "/v1/sessions/{id}/agent"
	route(api, operation("get-session-agent", http.MethodGet, agent, "Read an ACP agent's info, capabilities and options"),
		func(ctx context.Context, in *InSession) (*reply[SessionAgent], error) {
			head, err := s.head(ctx, *in)
			if err != nil {
				return nil, err
			}
			return ok(s.sessionAgent(ctx, head))
		})
	route(api, operation("configure-session-agent", http.MethodPost, agent+"/config", "Set an ACP agent's options"),
		s.configure)
	route(api, operation("unload-session-agent", http.MethodPost, agent+"/unload", "End an idle ACP agent's process"),
		func(ctx context.Context, in *InSession) (*reply[Session], error) {
			ref, err := in.ref()
			if err == nil {
				_, err = s.Engine.Apply(ctx, ref, session.Unload{})
			}
			if err != nil {
				return nil, err
			}
			return ok(s.readSession(ctx, ref))
		})
}

func (s *Server) sessionAgent(ctx context.Context, head session.Head) (SessionAgent, error) {
	shown := SessionAgent{ConfigOptions: []map[string]any{}, Settable: []string{}, Revision: head.Child.Revision()}
	agent, err := s.Agents.Find(ctx, head.Ref.Tenant, head.Agent)
	if err != nil {
		return shown, err
	}
	if agent.Provider.Kind != config.ACP {
		return shown, apierr.New(
			apierr.Conflict,
			"not_acp",
			"this session's provider is of kind %s; GET /v1/providers says what that can do",
			agent.Provider.Kind,
		)
	}
	reported, err := s.lastReported(ctx, head, agent.Provider)
	if err != nil {
		return shown, err
	}
	shown.AgentIdentity = reported.AgentIdentity
	var options []map[string]any
	_ = json.Unmarshal(reported.Options, &options)
	for _, option := range options {
		id, isOption := option["id"].(string)
		if !isOption {
			continue
		}
		if value, chosen := head.Child.Settings[id]; chosen && head.Child.SettingsSeq > head.Child.OptionsSeq {
			option["currentValue"] = value
		}
		category, _ := option["category"].(string)
		shown.ConfigOptions = append(shown.ConfigOptions, option)
		if slices.Contains(agent.Provider.Settable, id) || slices.Contains(harmlessOptions, category) {
			shown.Settable = append(shown.Settable, id)
		}
	}
	return shown, nil
}

func (s *Server) lastReported(
	ctx context.Context,
	head session.Head,
	declared config.Provider,
) (reported provider.Health, _ error) {
	if head.Child.StartedSeq == 0 {
		checked, err := s.Catalogues.Checked(ctx, declared.Source())
		if err == nil && checked.ListedAt.IsZero() {
			err = newProblem(
				http.StatusBadGateway,
				"agent_unavailable",
				cmp.Or(checked.Error, "the agent has not started yet; ask again shortly"),
			)
		}
		return checked.Health, err
	}
	started, err := ledger.PayloadAt[event.AgentStarted](ctx, s.Engine.Ledger.Reader(head), head.Child.StartedSeq)
	reported.AgentIdentity = started.AgentIdentity
	if err != nil || head.Child.OptionsSeq == 0 {
		return reported, err
	}
	listed, err := ledger.PayloadAt[event.AgentConfigOptions](ctx, s.Engine.Ledger.Reader(head), head.Child.OptionsSeq)
	reported.Options = listed.Options
	return reported, err
}

func (s *Server) configure(ctx context.Context, in *struct {
	InSession
	Body ConfigureRequest
},
) (*reply[SessionAgent], error) {
	head, err := s.head(ctx, in.InSession)
	if err != nil {
		return nil, err
	}
	shown, err := s.sessionAgent(ctx, head)
	for _, id := range slices.Sorted(maps.Keys(in.Body.Values)) {
		err = cmp.Or(err, shown.check(auth.CallerOf(ctx), id, in.Body.Values[id]))
	}
	if err == nil {
		change := session.Configure{Key: rand.Text(), Revision: in.Body.Revision, Values: in.Body.Values}
		head, err = s.Engine.Apply(ctx, head.Ref, change)
	}
	if err != nil {
		return nil, err
	}
	return ok(s.sessionAgent(ctx, head))
}

func (a SessionAgent) check(who auth.Caller, id string, value json.RawMessage) error {
	field := "values." + apierr.Shorten(id)
	if !slices.Contains(a.Settable, id) {
		return apierr.Invalid(
			field,
			"there is no such option, or the provider's settable_options does not list it; these can be set: %s",
			cmp.Or(strings.Join(a.Settable, ", "), "none"),
		)
	}
	encoded, _ := json.Marshal(a.ConfigOptions)
	option := provider.FindOption(encoded, func(option provider.Option) bool { return option.ID == id })
	if !slices.Contains(harmlessOptions, option.Category) && !who.Has(auth.ScopeApprove) {
		return auth.LacksScope(auth.ScopeApprove, "an option that may switch permission requests off").WithField(field)
	}
	if !option.Takes(value) {
		return apierr.Invalid(field, "use one of: %s", apierr.Shorten(fmt.Sprint(option.Choices())))
	}
	return nil
}
