package api

import (
	"context"
	"maps"
	"net/http"
	"slices"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/config"
)

// Provider is a provider in the config, without its address or key.
type Provider struct {
	Name         string              `json:"name"`
	Kind         string              `json:"kind"`
	Capabilities config.Capabilities `json:"capabilities"`
	BypassGate   []string            `json:"bypass_gate" nullable:"false" doc:"What the operator lets its agents do outside the gate."`
}

func (s *Server) routeProviders(api huma.API) {
	route(api, huma.Operation{OperationID: "list-providers", Method: http.MethodGet, Path: "/v1/providers", Summary: "List the providers"},
		func(context.Context, *struct{}) (*answer[List[Provider]], error) {
			var list List[Provider]
			for _, name := range slices.Sorted(maps.Keys(s.Config.Providers)) {
				declared := s.Config.Providers[name]
				list.Data = append(list.Data, Provider{name, declared.Kind, declared.Can(), append([]string{}, declared.MayBypass...)})
			}
			return ok(list, nil)
		})
}
