package api

import (
	"context"
	"io"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/auth"
)

// This file has the routes that only the embedded server answers.

const (
	tarType     = "application/x-tar"
	metricsType = "text/plain; version=0.0.4"
)

// Metrics writes one tenant's metrics for Prometheus, or with "" all that there are.
type Metrics func(out io.Writer, tenant string) error

func onlyOnServe(instead string) error {
	return apierr.New(apierr.NotFound, "only_on_serve", "only turnbook serve has this; on AWS, %s", instead)
}

func fileResponse(mediaType, description string) map[string]*huma.Response {
	return withMediaType(map[string]*huma.Response{
		"200": {Description: description, Content: map[string]*huma.MediaType{}},
	}, mediaType)
}

func (s *Server) routeServer(api huma.API) {
	backup := operation("back-up", http.MethodGet, "/v1/backup", "Download a copy of the embedded server's data")
	backup.Responses = fileResponse(tarType, "The data directory, with all that was acknowledged before the request.")
	route(api, backup, s.backUp)

	metrics := operation("read-metrics", http.MethodGet, "/metrics", "Read the embedded server's metrics")
	metrics.Description = "A tenant's key gets that tenant's. The operator key gets every tenant's, and the process's."
	metrics.Responses = fileResponse("text/plain", "In Prometheus's text format.")
	route(api, metrics, s.readMetrics)
}

func (s *Server) backUp(ctx context.Context, _ *struct{}) (*huma.StreamResponse, error) {
	if s.StartBackup == nil {
		return nil, onlyOnServe("use the table's point-in-time recovery")
	}
	write, err := s.StartBackup(ctx)
	return download(tarType, "turnbook-backup.tar", write), err
}

func (s *Server) readMetrics(ctx context.Context, _ *struct{}) (*huma.StreamResponse, error) {
	if s.Metrics == nil {
		return nil, onlyOnServe("the metrics are in CloudWatch")
	}
	who := auth.CallerOf(ctx)
	tenant := who.Tenant
	if who.AnyTenant {
		tenant = ""
	}
	return &huma.StreamResponse{Body: func(response huma.Context) {
		response.SetHeader("Content-Type", metricsType)
		_ = s.Metrics(response.BodyWriter(), tenant)
	}}, nil
}
