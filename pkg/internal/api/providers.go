package api

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

// Provider is a provider in the config, without its address or key.
type Provider struct {
	Name         string              `json:"name"`
	Kind         string              `json:"kind"`
	Capabilities config.Capabilities `json:"capabilities"`
	BypassGate   []string            `json:"bypass_gate" nullable:"false" doc:"What the operator lets its agents do outside the gate."`
	Health       *ProviderHealth     `json:"health,omitempty" doc:"For a child process."`
}

// ProviderHealth is what a worker found when it last started a provider's program.
type ProviderHealth struct {
	Status    string               `json:"status" enum:"checking,ok,failed"`
	Error     *string              `json:"error"`
	CheckedAt *time.Time           `json:"checked_at"`
	Models    []string             `json:"models" nullable:"false" doc:"Those that it lists. An endpoint of your own is not asked."`
	Agent     *event.AgentIdentity `json:"agent,omitempty" doc:"For an ACP agent."`
}

func (s *Server) routeProviders(api huma.API) {
	route(api, huma.Operation{
		OperationID: "list-providers", Method: http.MethodGet, Path: "/v1/providers", Summary: "List the providers",
		Description: "A child process that was never checked is started for that, which is waited for up to 20 seconds.",
	}, func(ctx context.Context, in *InTenant) (*reply[List[Provider]], error) {
		names := slices.Sorted(maps.Keys(s.Config.For(in.Tenant).Providers))
		return ok(gather(names, "", func(name string) ([]Provider, error) {
			return one(s.provider(ctx, s.Config.Providers[name]))
		}))
	})
}

func (s *Server) provider(ctx context.Context, declared config.Provider) (Provider, error) {
	shown := Provider{
		Name:         declared.Name,
		Kind:         declared.Kind,
		Capabilities: declared.Capabilities(),
		BypassGate:   append([]string{}, declared.MayBypass...),
	}
	if !declared.Capabilities().Child {
		return shown, nil
	}
	found, err := s.Catalogues.Checked(ctx, declared.Source())
	shown.Health = &ProviderHealth{
		Status:    "ok",
		Error:     plainjson.OrNull(found.Error),
		CheckedAt: plainjson.OrNull(found.CheckedAt),
		Models:    append([]string{}, found.Health.Models...),
	}
	switch {
	case found.CheckedAt.IsZero():
		shown.Health.Status = "checking"
	case found.Error != "":
		shown.Health.Status = "failed"
	case declared.Kind == config.ACP:
		shown.Health.Agent = &found.Health.AgentIdentity
	}
	return shown, err
}
