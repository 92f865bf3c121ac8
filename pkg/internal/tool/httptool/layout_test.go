package httptool

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/config"
)

func toolWith(t testing.TB, target string) config.Tool {
	parsed, err := config.Parse("test.yaml", fmt.Appendf(nil, `
providers: {main: {kind: openai-chat, api_key: "env:KEY"}}
tools: {one: {http: {%s}, parameters: {type: object, properties: {id: {}, q: {}, role: {}, items: {}}}}}
agents: {support: {provider: main, model: m}}`, target))
	require.NoError(t, err)
	return parsed.Tools["one"]
}

func TestArgumentsGoWhereTheTargetSays(t *testing.T) {
	for _, test := range [][3]string{
		{`url: "http://x/a"`, `{"id":1.50}`, `POST http://x/a {"id":1.50}`},
		{`url: "http://x/a?f={other}"`, `{}`, `POST http://x/a?f={other} {}`},
		{`url: "http://x/o/{id}/refunds"`, `{"id":7,"q":1.50}`, `POST http://x/o/7/refunds {"q":1.50}`},
		{`url: "http://x/{id}/{q}"`, `{"id":"{q}","q":"a?b#c"}`, `POST http://x/%7Bq%7D/a%3Fb%23c {}`},
		{`method: get, url: "http://x/o?v=2"`, `{"id":[1,"a b"],"q":"a&v=3"}`, `GET http://x/o?v=2&id=1&id=a+b&q=a%26v%3D3 `},
		{`method: GET, url: "http://x?a={id}&b=is:{q}&c={role}"`, `{"q":"x y","role":null}`, `GET http://x?b=is:x+y `},
		{`method: GET, url: "http://x/?f={q}"`, `{"q":{"gt":5}}`, `GET http://x/?f%5Bgt%5D=5 `},
		{
			`method: DELETE, url: "http://x/{id}", body: items`, `{"id":true,"items":[1],"q":2}`,
			`DELETE http://x/true?q=2 [1]`,
		},
		{
			`url: "http://x/", form: true`, `{"id":"a&b","items":[{"n":1}]}`,
			`POST http://x/ id=a%26b&items%5B0%5D%5Bn%5D=1`,
		},
	} {
		layout, err := LayOut(toolWith(t, test[0]), json.RawMessage(test[1]))
		require.NoError(t, err)
		assert.Equal(t, test[2], fmt.Sprintf("%s %s %s", layout.Method, layout.URL, layout.Body))
	}
}

func TestAnArgumentThatCouldChangeTheRequestIsRefused(t *testing.T) {
	tool := toolWith(t, `method: GET, url: "http://x/o/{id}?role=user"`)
	for _, arguments := range []string{
		`{}`, `{"id":""}`, `{"id":null}`, `{"id":["a"]}`, `{"id":"."}`, `{"id":".."}`, `{"id":"a/../../b"}`, `{"id":"..\\b"}`,
		`{"id":"..;x"}`, `{"id":1,"role":"admin"}`, `{"id":1,"role[]":"admin"}`, `{"id":"` + strings.Repeat("a", 9000) + `"}`,
	} {
		_, err := LayOut(tool, json.RawMessage(arguments))
		assert.Error(t, err, arguments)
	}
}

func FuzzAValueStaysOneValue(f *testing.F) {
	for _, seed := range []string{"a/b", "%2e%2e", "@evil.example", "//evil", "a b+c", "?#&=", "é\r\n", "{q}", "%"} {
		f.Add(seed)
	}
	// The path has a character that must be escaped, which makes net/url drop the escapes of the rest.
	tool := toolWith(f, `method: GET, url: "http://shop.example/é/{id}/x?q={q}&v=1"`)
	f.Fuzz(func(t *testing.T, value string) {
		value = strings.ToValidUTF8(value, "")
		arguments, _ := json.Marshal(map[string]string{"id": value, "q": value})
		layout, err := LayOut(tool, arguments)
		if err != nil {
			return
		}
		request, err := http.NewRequestWithContext(t.Context(), layout.Method, layout.URL, nil)
		require.NoError(t, err)
		assert.Equal(t, "shop.example", request.Host)
		assert.Equal(t, "/%C3%A9/"+url.PathEscape(value)+"/x", request.URL.EscapedPath())
		assert.Equal(t, url.Values{"q": {value}, "v": {"1"}}, request.URL.Query())
	})
}
