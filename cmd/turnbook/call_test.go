//go:build peers

package main

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"github.com/stretchr/testify/require"
)

// call sends a request to the server that the shell points at.
func (s *shell) call(method, path, body string, into any) {
	s.Helper()
	variables := map[string]string{}
	for _, pair := range s.env {
		name, value, _ := strings.Cut(pair, "=")
		variables[name] = value
	}
	request, err := http.NewRequestWithContext(s.Context(), method, variables["TURNBOOK_URL"]+path, strings.NewReader(body))
	require.NoError(s, err)
	request.Header.Set("Authorization", "Bearer "+variables["TURNBOOK_API_KEY"])
	response, err := http.DefaultClient.Do(request)
	require.NoError(s, err)
	defer func() { _ = response.Body.Close() }()
	content, err := io.ReadAll(response.Body)
	require.NoError(s, err)
	require.Equal(s, 2, response.StatusCode/100, "%s", content)
	require.NoError(s, json.Unmarshal(content, into))
}
