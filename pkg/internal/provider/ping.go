package provider

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/config"
)

// ListModels asks a provider for its models, and ignores the list. That tests the address and the key, and is free.
func (a Account) ListModels(ctx context.Context, kind string) error {
	address := strings.TrimSuffix(cmp.Or(a.BaseURL, "https://api.openai.com/v1"), "/") + "/models"
	header := http.Header{}
	if kind == config.AnthropicMessages || kind == config.AnthropicSessions {
		address = strings.TrimSuffix(cmp.Or(a.BaseURL, "https://api.anthropic.com"), "/") + "/v1/models"
		header.Set("Anthropic-Version", "2023-06-01")
		header.Set("X-Api-Key", a.Key)
	} else if a.Key != "" {
		header.Set("Authorization", "Bearer "+a.Key)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return a.Explain(err)
	}
	request.Header = header
	response, err := a.HTTPClient().Do(request)
	if err != nil {
		return a.Explain(err)
	}
	defer func() { _ = response.Body.Close() }()
	if _, err := json.NewDecoder(response.Body).Token(); err != nil {
		return errors.New("its list of models is not JSON")
	}
	return nil
}
