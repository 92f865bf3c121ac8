//go:build peers

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/peers"
	"github.com/turnbook/turnbook/internal/testproc"
	"github.com/turnbook/turnbook/pkg/client"
)

const casesSecret = "whsec_0123456789abcdefghijklmnopqrstuv"

func casesModel(prompt agentsim.Prompt) (step agentsim.Step) {
	verb, rest, _ := strings.Cut(strings.TrimSpace(prompt.Input), " ")
	switch {
	case prompt.Round > 0:
		var results []string
		for _, result := range prompt.Results {
			results = append(results, result.Text)
		}
		step.Say = []string{strings.Join(results, "; ")}
	case verb == "Use":
		for name := range strings.FieldsSeq(rest) {
			step.Calls = append(step.Calls, agentsim.Call{Name: name, Arguments: `{"amount":59}`})
		}
	case verb == "Fail":
		step.FailWith = "insufficient_quota"
	default:
		step.Say = []string{rest}
	}
	return step
}

// signedRequest is a request that the server has sent.
type signedRequest struct {
	Method  string            `json:"method"`
	URL     string            `json:"url"`
	Headers map[string]string `json:"headers"`
	Body    string            `json:"body"`
}

// serveCases starts the server that clients/cases.json is written for, and returns what the cases need besides.
func serveCases(t *testing.T) (*shell, map[string]any) {
	var signed sync.Map
	s := newShell(t, "TURNBOOK_API_KEY=key", "SECRET="+casesSecret)
	sim := s.configure(casesModel, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		request := signedRequest{r.Method, "http://" + r.Host + r.RequestURI, map[string]string{}, string(body)}
		for name := range r.Header {
			request.Headers[name] = r.Header.Get(name)
		}
		signed.LoadOrStore(r.URL.Path, request)
		var arguments struct{ Amount int }
		_ = json.Unmarshal(body, &arguments)
		_, _ = fmt.Fprint(w, "refunded ", arguments.Amount)
	})
	sim.Adjust(func(q *agentsim.Quirks) { q.DeltaPause = 30 * time.Millisecond })
	_, shop, _ := strings.Cut(s.read("turnbook.yaml"), `{http: {url: "`)
	shop, _, _ = strings.Cut(shop, `"`)
	const amount = "parameters: {type: object, properties: {amount: {type: number}}}"
	s.editConfig(
		"openai-agents", "openai-chat",
		`tools: {refund: {http: {url: "`+shop+`"}}}`, fmt.Sprintf(`tools:
  refund: {%[2]s, approval: {default: ask, editable: [amount]}, http: {url: "%[1]s/tool?a=1", secret: "env:SECRET"}}
  double: {%[2]s, client: true}
  broken: {%[2]s, client: true}
  circular: {%[2]s, client: true}
notify: {hook: {webhook: {url: "%[1]s/hook", secret: "env:SECRET"}, events: [turn.completed]}}`, shop, amount),
		"tools: [refund]", "tools: [refund, double, broken, circular], notify: [hook]",
	)
	s.serve()

	turnbook := s.client()
	turn, err := turnbook.Run(t.Context(), "signed",
		client.TurnRequest{Agent: "support", User: "José Q", Input: client.Text("Use refund")})
	require.NoError(t, err)
	s.run(0, "approvals", "allow", "signed", turn.Pending[0].ID)
	for range 130 {
		_, err := turnbook.OpenSession(t.Context(), client.SessionOptions{Agent: "support", User: "many"})
		require.NoError(t, err)
	}
	setup := map[string]any{"key": "key", "secret": casesSecret}
	require.Eventually(t, func() bool {
		setup["toolRequest"], _ = signed.Load("/tool")
		setup["notification"], _ = signed.Load("/hook")
		return setup["notification"] != nil
	}, time.Minute, 20*time.Millisecond)
	return s, setup
}

// cutWriter breaks its connection once it has written some bytes.
type cutWriter struct {
	http.ResponseWriter
	left int
	cuts *atomic.Int64
}

func (w *cutWriter) Write(p []byte) (int, error) {
	if len(p) <= w.left {
		w.left -= len(p)
		return w.ResponseWriter.Write(p)
	}
	if w.left > 0 {
		_, _ = w.ResponseWriter.Write(p[:w.left])
		_ = http.NewResponseController(w.ResponseWriter).Flush()
	}
	w.cuts.Add(1)
	panic(http.ErrAbortHandler)
}

func (w *cutWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// lossy lets every request reach the server, and breaks every other answer to it: a stream or a download in its
// middle, and anything else before its first byte.
func lossy(cuts *atomic.Int64) interceptor {
	var counts sync.Map
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		count, _ := counts.LoadOrStore(r.Method+r.RequestURI+string(body), new(atomic.Int64))
		if count.(*atomic.Int64).Add(1)%2 == 0 {
			server.ServeHTTP(w, r)
			return
		}
		cut := &cutWriter{ResponseWriter: w, cuts: cuts}
		if r.Header.Get("Accept") == "text/event-stream" || strings.HasSuffix(r.URL.Path, "/results") {
			cut.left = 650
		}
		server.ServeHTTP(cut, r)
	}
}

// tool runs a package manager or a compiler. It keeps the environment, which says where packages come from.
func tool(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), program, args...)
	command.Dir = dir
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

// installTypeScript builds the package, and installs it with the cases in a project outside the checkout.
func installTypeScript(t *testing.T) (project string) {
	source := filepath.Join(testproc.Root(), "clients", "typescript")
	project = t.TempDir()
	tool(t, source, "npm", "pack", "--pack-destination", project)
	require.NoError(t, os.CopyFS(project, os.DirFS(filepath.Join(source, "test"))))
	require.NoError(t, os.WriteFile(filepath.Join(project, "package.json"), []byte(`{"type": "module"}`), 0o600))
	// The dependencies come from the checkout's own install, so that this needs no network.
	packages := []string{
		"install",
		"--offline",
		"--install-links",
		"--ignore-scripts",
		"--no-audit",
		"./turnbook-client-0.1.0.tgz",
	}
	packages = append(
		packages,
		strings.Fields(tool(t, source, "npm", "ls", "--silent", "--omit=dev", "--all", "--parseable"))[1:]...)
	tool(t, project, "npm", packages...)
	tool(t, project, "tsc", "--strict", "--skipLibCheck", "--module", "nodenext", "--target", "es2023", "cases.ts")
	return project
}

// installPython builds the wheel, and installs it in a folder outside the checkout.
func installPython(t *testing.T) (folder string) {
	folder = t.TempDir()
	tool(t, folder, peers.Python(t), "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation",
		"--target", folder, filepath.Join(testproc.Root(), "clients", "python"))
	require.NoError(t, os.CopyFS(folder, os.DirFS(filepath.Join(testproc.Root(), "clients", "python", "tests"))))
	return folder
}

func TestPeerTypeScriptAndPythonClientsPassTheSharedCasesOverALossyNetwork(t *testing.T) {
	project := installTypeScript(t)
	folder := installPython(t)
	listed, err := os.ReadFile(filepath.Join(testproc.Root(), "clients", "cases.json"))
	require.NoError(t, err)
	var cases []struct {
		Name  string
		Steps []struct{ Want string }
	}
	require.NoError(t, json.Unmarshal(listed, &cases))
	s, setup := serveCases(t)
	setup["cases"] = json.RawMessage(listed)

	setupFor := func(prefix, address string) string {
		setup["prefix"], setup["url"] = prefix, address
		encoded, err := json.Marshal(setup)
		require.NoError(t, err)
		return string(encoded)
	}
	asProcess := func(program string, args ...string) func(*shell, string, interceptor) string {
		return func(s *shell, name string, network interceptor) string {
			server, err := url.Parse(s.getenv("TURNBOOK_URL"))
			require.NoError(s, err)
			forward := &httputil.ReverseProxy{
				Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(server) }, ErrorLog: log.New(io.Discard, "", 0),
			}
			proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				network(w, r, http.StripPrefix("/live", forward))
			}))
			defer proxy.Close()
			s.program, s.typed = program, setupFor(name, proxy.URL+"/live/")
			output, _ := s.run(0, args...)
			return output
		}
	}
	inNode := fmt.Sprintf(`import { json } from "node:stream/consumers"; import { runCases } from %q;
		console.log(JSON.stringify(await runCases(await json(process.stdin))))`, filepath.Join(project, "cases.js"))
	inBrowser := func(s *shell, name string, network interceptor) string {
		tool(t, project, filepath.Join(testproc.Root(), "examples/chat/node_modules/.bin/esbuild"),
			"cases.js", "--bundle", "--global-name=cases", "--outfile=bundle.js")
		bundle, err := os.ReadFile(filepath.Join(project, "bundle.js"))
		require.NoError(s, err)
		b := s.browse()
		b.intercept(network)
		b.evaluate(fmt.Sprintf("%s; cases.runCases(%s).then((seen) => (window.seen = JSON.stringify(seen))); true",
			bundle, setupFor(name, "/live")))
		b.check("!!window.seen")
		return b.evaluate("seen").(string)
	}
	for name, runCases := range map[string]func(*shell, string, interceptor) string{
		"node":     asProcess(peers.Find(t, "node"), "--input-type=module", "--eval", inNode),
		"chromium": inBrowser,
		"sync":     asProcess(peers.Python(t), filepath.Join(folder, "cases.py"), "sync"),
		"async":    asProcess(peers.Python(t), filepath.Join(folder, "cases.py"), "async"),
	} {
		t.Run(name, func(t *testing.T) {
			own := *s
			own.TB = t
			var cuts atomic.Int64
			var seen [][]string
			require.NoError(t, json.Unmarshal([]byte(runCases(&own, name, lossy(&cuts))), &seen))
			require.Len(t, seen, len(cases))
			for i, c := range cases {
				for j, step := range c.Steps {
					assert.Regexp(t, "^"+step.Want+"$", seen[i][j], "%s, step %d", c.Name, j+1)
				}
			}
			assert.Greater(t, cuts.Load(), int64(len(cases)))
		})
	}
}

func TestPeerClientsRunTheExamplesInTheDocs(t *testing.T) {
	s := newShell(t, "TURNBOOK_API_KEY=key", "PYTHONPATH="+installPython(t))
	s.serve()
	s.dir = installTypeScript(t)
	const asks, ends = "^I am sorry about order 1042.*approves.$", "Done: .59.90 for order 1042"
	for page, want := range map[string]string{"README.md": asks, "docs/clients.md": ends, "docs/responses.md": ends} {
		for language, program := range map[string][]string{
			"js": {peers.Find(t, "node"), "--input-type=module"}, "python": {peers.Python(t), "-"},
		} {
			for _, block := range codeBlocks(t, page, language) {
				s.program, s.typed = program[0], block
				printed, _ := s.run(0, program[1])
				assert.Regexp(t, want, printed, "%s in %s", language, page)
			}
		}
	}
}
