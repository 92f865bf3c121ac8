package acp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strings"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// This file initializes an agent, and opens and configures its session.

// agent is what we know about the agent that runs in a process.
type agent struct {
	identity     event.AgentIdentity
	name         string
	capabilities sdk.AgentCapabilities
	sessionID    string
	options      json.RawMessage
	// asOf is what callers had requested for the child, such as settings, when it was last configured.
	asOf session.ChildState
	// totals is what it has reported so far, if it counts cumulatively. A new process counts from zero.
	totals usage.Tokens
}

// unsupportedVersion is the error of an agent that speaks only a later protocol.
const unsupportedVersion = -32022

// call sends a request and waits for its reply. What the agent sends meanwhile goes to take.
func call[T any](ctx context.Context, p *process, method string, params any, take func(any)) (T, error) {
	return await(ctx, p, send[T](p, method, params), take)
}

func (p *process) initialize(ctx context.Context, take func(any)) error {
	response, err := call[struct {
		ProtocolVersion              int
		AgentInfo, AgentCapabilities json.RawMessage
	}](ctx, p, sdk.AgentMethodInitialize, sdk.InitializeRequest{
		ProtocolVersion: sdk.ProtocolVersionNumber, ClientInfo: &sdk.Implementation{Name: "turnbook", Version: "1"},
	}, take)
	refusal, _ := errors.AsType[*sdk.RequestError](err)
	const methodNotFound = -32601
	otherVersion := err == nil && response.ProtocolVersion != sdk.ProtocolVersionNumber
	refusedVersion := refusal != nil && (refusal.Code == unsupportedVersion || refusal.Code == methodNotFound)
	if otherVersion || refusedVersion {
		return provider.Misconfigured(
			"the agent does not speak version %d of ACP; check the provider's command, and the agent's version",
			sdk.ProtocolVersionNumber,
		)
	}
	p.identity = event.AgentIdentity{
		Info:         p.scrubJSON(response.AgentInfo),
		Capabilities: p.scrubJSON(response.AgentCapabilities),
	}
	_ = json.Unmarshal(response.AgentCapabilities, &p.capabilities)
	var info struct{ Name string }
	_ = json.Unmarshal(response.AgentInfo, &info)
	p.name = info.Name
	return err
}

// scrubJSON removes the child's secrets from JSON that it sent.
func (p *process) scrubJSON(value json.RawMessage) json.RawMessage {
	if value == nil {
		return nil
	}
	return plainjson.MapStrings(value, p.Scrub)
}

type sessionResponse struct {
	SessionID     string
	ConfigOptions json.RawMessage
	Modes         struct{ CurrentModeID string }
}

// openSession loads the earlier session, if there is one and the agent can load it. Otherwise it makes a new one.
func (p *process) openSession(
	ctx context.Context,
	earlier string,
	request sdk.NewSessionRequest,
	take func(any),
) (_ sessionResponse, loaded bool, _ error) {
	if request.AdditionalDirectories != nil && p.capabilities.SessionCapabilities.AdditionalDirectories == nil {
		return sessionResponse{}, false, provider.Misconfigured(
			"the agent takes no additional directories; open a session without them",
		)
	}
	if earlier != "" && p.capabilities.LoadSession {
		answer, err := call[sessionResponse](ctx, p, sdk.AgentMethodSessionLoad, sdk.LoadSessionRequest{
			SessionId:             sdk.SessionId(earlier),
			Cwd:                   request.Cwd,
			AdditionalDirectories: request.AdditionalDirectories,
			McpServers:            request.McpServers,
		}, func(item any) {
			if !isReplay(item) {
				take(item)
			}
		})
		if err == nil {
			p.sessionID = earlier
			p.options = p.scrubJSON(answer.ConfigOptions)
			return answer, true, nil
		}
		slog.WarnContext(
			ctx,
			"an ACP agent could not load its session, and gets a new one",
			telemetry.Content("message", p.Scrub(err.Error())),
		)
	}
	answer, err := call[sessionResponse](ctx, p, sdk.AgentMethodSessionNew, request, take)
	p.sessionID = answer.SessionID
	p.options = p.scrubJSON(answer.ConfigOptions)
	return answer, false, err
}

// models lists the values of the agent's option for its model, if it has one.
func (a agent) models() (option provider.Option, ids []string) {
	option = provider.FindOption(a.options, func(option provider.Option) bool { return option.Category == "model" })
	return option, namesOf(option)
}

func namesOf(option provider.Option) (names []string) {
	for _, choice := range option.Choices() {
		names = append(names, fmt.Sprint(choice))
	}
	return names
}

// configure sets the agent's model, and then what callers have chosen. A choice that is no longer on offer is skipped.
func (p *process) configure(
	ctx context.Context,
	model string,
	settings map[string]json.RawMessage,
	take func(any),
) error {
	if option, ids := p.models(); model != "" && ids != nil && settings[option.ID] == nil {
		if !slices.Contains(ids, model) {
			return provider.ModelNotOffered(model, ids)
		}
		if err := p.set(ctx, option, model, take); err != nil {
			return err
		}
	}
	for _, id := range slices.Sorted(maps.Keys(settings)) {
		var value any
		option := provider.FindOption(p.options, func(option provider.Option) bool { return option.ID == id })
		if json.Unmarshal(settings[id], &value) != nil || !option.Takes(settings[id]) {
			continue
		}
		if err := p.set(ctx, option, value, take); err != nil {
			return err
		}
	}
	return nil
}

// setEffort sets the agent's thought level, unless a caller has chosen one. Call it once the model is set, since the
// levels may depend on that.
func (p *process) setEffort(
	ctx context.Context,
	effort string,
	settings map[string]json.RawMessage,
	take func(any),
) error {
	option := provider.FindOption(p.options, func(o provider.Option) bool { return o.Category == "thought_level" })
	switch levels := namesOf(option); {
	case effort == "" || option.Takes(settings[option.ID]):
		return nil
	case levels == nil:
		return provider.Misconfigured(
			"the agent has no config option of category thought_level, so it cannot be given a reasoning_effort; " +
				"remove that key, or use a model that has such levels",
		)
	case !slices.Contains(levels, effort):
		return provider.Misconfigured(
			"the agent has no thought level %q; remove reasoning_effort, or use one of: %.1000s",
			effort,
			strings.Join(levels, ", "),
		)
	default:
		return p.set(ctx, option, effort, take)
	}
}

func (p *process) set(ctx context.Context, option provider.Option, value any, take func(any)) error {
	if reflect.DeepEqual(option.CurrentValue, value) {
		return nil
	}
	request := map[string]any{"sessionId": p.sessionID, "configId": option.ID, "value": value}
	if option.Type == "boolean" {
		request["type"] = option.Type
	}
	answer, err := call[sessionResponse](ctx, p, sdk.AgentMethodSessionSetConfigOption, request, take)
	if answer.ConfigOptions != nil {
		p.options = p.scrubJSON(answer.ConfigOptions)
	}
	return err
}

// explain describes a request's failure. If the process has ended, it returns an exit, which the caller must record.
func (p *process) explain(err error) *provider.Error {
	if failed, ok := errors.AsType[*provider.Error](err); ok {
		return failed
	}
	if p.gone() {
		message := "the agent ended unasked (" + p.exit.Reason + "); with log.wire, the worker logs what it wrote"
		return &provider.Error{Failure: *provider.Exited(message).Failure}
	}
	refusal, _ := errors.AsType[*sdk.RequestError](err)
	if refusal == nil {
		refusal = &sdk.RequestError{Message: err.Error()}
	}
	failure := provider.Account{Vendor: "the agent"}.Failure(provider.VendorError{
		Code: fmt.Sprint(refusal.Code), Message: p.Scrub(strings.TrimSpace(refusal.Message + " " + string(refusal.Data))),
	})
	if refusal.Code == sdk.NewAuthRequired(nil).Code {
		failure.Code = event.CodeAuth
		failure.Message += "; give it its credentials in the provider's env"
	}
	return &provider.Error{Failure: *failure}
}
