package api

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/catalogue"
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
	Check        *ProviderCheck      `json:"check,omitempty" doc:"For any other provider, with max_age."`
}

// ProviderCheck is what a worker found when it asked a service for its models.
type ProviderCheck struct {
	Status    string     `json:"status" enum:"checking,ok,failed,skipped"`
	Detail    *string    `json:"detail" doc:"Why it failed, or why nothing was learnt."`
	CheckedAt *time.Time `json:"checked_at"`
}

// InFresh is the part of a request that asks for a recent check.
type InFresh struct {
	MaxAge int `query:"max_age" minimum:"5" maximum:"86400" doc:"Check again whatever was last checked more seconds ago than this. That is waited for up to 20 seconds."`
}

// catalogueReader reads what is known of a source.
type catalogueReader func(ctx context.Context, source string) (catalogue.Catalogue, error)

func (s *Server) readerFor(in InFresh, otherwise catalogueReader) catalogueReader {
	if in.MaxAge == 0 {
		return otherwise
	}
	return func(ctx context.Context, source string) (catalogue.Catalogue, error) {
		return s.Catalogues.Within(ctx, source, time.Duration(in.MaxAge)*time.Second)
	}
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
	}, func(ctx context.Context, in *struct {
		InTenant
		InFresh
	},
	) (*reply[List[Provider]], error) {
		names := slices.Sorted(maps.Keys(s.Config.For(in.Tenant).Providers))
		return ok(gather(names, "", func(name string) ([]Provider, error) {
			return one(s.provider(ctx, s.Config.Providers[name], in.InFresh))
		}))
	})
}

func (s *Server) provider(ctx context.Context, declared config.Provider, fresh InFresh) (Provider, error) {
	shown := Provider{
		Name:         declared.Name,
		Kind:         declared.Kind,
		Capabilities: declared.Capabilities(),
		BypassGate:   append([]string{}, declared.MayBypass...),
	}
	read := s.readerFor(fresh, s.Catalogues.Checked)
	switch {
	case declared.Capabilities().Child:
		found, err := read(ctx, declared.Source())
		shown.Health = healthOf(declared, found)
		return shown, err
	case fresh.MaxAge > 0:
		found, err := read(ctx, declared.CheckSource())
		shown.Check = checkOf(found)
		return shown, err
	default:
		return shown, nil
	}
}

func checkOf(found catalogue.Catalogue) *ProviderCheck {
	check := &ProviderCheck{
		Status:    statusOf(found),
		Detail:    plainjson.OrNull(cmp.Or(found.Error, found.Unchecked)),
		CheckedAt: plainjson.OrNull(found.CheckedAt),
	}
	if found.Error == "" && found.Unchecked != "" {
		check.Status = "skipped"
	}
	return check
}

func statusOf(found catalogue.Catalogue) string {
	switch {
	case found.CheckedAt.IsZero():
		return "checking"
	case found.Error != "":
		return "failed"
	default:
		return "ok"
	}
}

func healthOf(declared config.Provider, found catalogue.Catalogue) *ProviderHealth {
	health := &ProviderHealth{
		Status:    statusOf(found),
		Error:     plainjson.OrNull(found.Error),
		CheckedAt: plainjson.OrNull(found.CheckedAt),
		Models:    append([]string{}, found.Health.Models...),
	}
	if declared.Kind == config.ACP && health.Status == "ok" {
		health.Agent = &found.Health.AgentIdentity
	}
	return health
}
