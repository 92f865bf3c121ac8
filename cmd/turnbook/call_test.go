package main

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
)

// fetch sends a request to the server that the shell points at. headers are pairs of name and value.
func (s *shell) fetch(method, path, body string, headers ...string) (*http.Response, string) {
	s.Helper()
	request, err := http.NewRequestWithContext(s.Context(), method, s.getenv("TURNBOOK_URL")+path, strings.NewReader(body))
	require.NoError(s, err)
	request.Header.Set("Authorization", "Bearer "+s.getenv("TURNBOOK_API_KEY"))
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(s, err)
	defer func() { _ = response.Body.Close() }()
	content, err := io.ReadAll(response.Body)
	require.NoError(s, err)
	return response, string(content)
}

// call is fetch for a request that must work.
func (s *shell) call(method, path, body string, into any, headers ...string) {
	s.Helper()
	response, content := s.fetch(method, path, body, headers...)
	require.Equal(s, 2, response.StatusCode/100, content)
	require.NoError(s, json.Unmarshal([]byte(content), into))
}
