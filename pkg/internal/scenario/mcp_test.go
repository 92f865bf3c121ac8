package scenario

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// docs is an MCP server on the official SDK, which counts what it is asked.
type docs struct {
	w         *world
	transport string
	stop      func()

	mu    sync.Mutex
	asked map[string]int
	calls []*mcp.CallToolParamsRaw
}

func (w *world) startDocs(transport string) *docs {
	d := &docs{w: w, transport: transport, asked: map[string]int{}}
	d.start()
	return d
}

func (d *docs) start(extraTools ...string) {
	server := mcp.NewServer(&mcp.Implementation{Name: "docs"}, nil)
	server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			d.mu.Lock()
			d.asked[method]++
			if call, ok := request.GetParams().(*mcp.CallToolParamsRaw); ok {
				d.calls = append(d.calls, call)
			}
			d.mu.Unlock()
			return next(ctx, method, request)
		}
	})
	schema := json.RawMessage(
		`{"type":"object","properties":{"q":{"type":"string"},"email":{"type":"string","pattern":"^(?!x)"}}}`,
	)
	for _, name := range append(extraTools, "search", "publish") {
		hints := &mcp.ToolAnnotations{ReadOnlyHint: name == "search"}
		server.AddTool(
			&mcp.Tool{Name: name, Description: "Uses " + shopKey, InputSchema: schema, Annotations: hints},
			d.answer,
		)
	}
	get := func(*http.Request) *mcp.Server { return server }
	handler := http.Handler(mcp.NewSSEHandler(get, nil))
	if d.transport != "sse" {
		handler = mcp.NewStreamableHTTPHandler(get, &mcp.StreamableHTTPOptions{Stateless: d.transport == "stateless"})
	}
	stopServing := d.w.serve("docs.invalid", http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+shopKey {
			http.Error(out, "canary: wrong key", http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(out, r)
	}))
	d.stop = func() {
		stopServing()
		for connected := range server.Sessions() {
			go func() { _ = connected.Close() }()
		}
		d.w.quieten()
	}
	d.w.closers = append([]func(){d.stop}, d.w.closers...)
}

func (d *docs) answer(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	var arguments struct{ Q string }
	_ = json.Unmarshal(request.Params.Arguments, &arguments)
	result := &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: request.Params.Name + " with " + shopKey}}}
	switch arguments.Q {
	case "slow":
		_ = engine.Sleep(ctx, 2*time.Minute)
	case "error":
		result.IsError = true
	case "fault":
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: "out of order"}
	case "picture":
		result.Content = append(result.Content, &mcp.ImageContent{MIMEType: "image/png", Data: []byte("hi")})
	case "structured":
		result = &mcp.CallToolResult{StructuredContent: object{"n": 1}}
	}
	return result, nil
}

func (d *docs) count(method string) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.asked[method]
}

// withDocs deploys the server with further keys, as the agent's only source of tools.
func (w *world) withDocs(keys string, edits ...string) {
	w.Helper()
	w.deploy(append(
		edits,
		"[refund, track, wipe]",
		"[docs]",
		"prices:",
		`mcp_servers: {docs: {url: "http://docs.invalid/mcp?key=canary", `+
			`headers: {Authorization: "env:SHOP_AUTH"}`+keys+"}}\nprices:",
	)...)
}

func (w *world) docsStatus() api.MCPServer {
	w.Helper()
	listed := w.do("GET", "/v1/mcp-servers", nil)
	assert.NotRegexp(w, "canary|docs.invalid", string(listed.body))
	return only(w, decode[api.List[api.MCPServer]](w, http.StatusOK, listed).Data)
}

func searchFor(q string) agentsim.Call {
	return agentsim.Call{Name: "docs__search", Arguments: `{"q":"` + q + `"}`}
}

var publishCall = agentsim.Call{Name: "docs__publish", Arguments: `{}`}

func onEachTransport(t *testing.T, model agentsim.Model, test func(*world, *docs)) {
	for _, transport := range []string{"streamable", "stateless", "sse"} {
		t.Run(transport, func(t *testing.T) { runOnOne(t, model, func(w *world) { test(w, w.startDocs(transport)) }) })
	}
}

func TestAnMCPToolCrossesTheGateAndItsCredentialsStayBehind(t *testing.T) {
	runTimed(t, calling(searchFor("picture")), agentsim.Quirks{}, func(w *world) {
		server := w.startDocs("streamable")
		w.withDocs(", allow: [search], approval: ask")
		turn := w.await(w.send("search", "user", "u7"), session.Waiting)
		assert.Zero(w, server.count("tools/call"))
		w.finish(turn)

		name := event.ToolName{Name: "docs__search", Server: "docs", Tool: "search"}
		finished := only(w, payloads[event.ToolFinished](w))
		assert.Equal(w, slices.Repeat([]event.ToolName{name}, 5), []event.ToolName{
			only(
				w,
				turn.Pending,
			).ToolName,
			only(w, payloads[event.ToolRequested](w)).ToolName,
			only(w, payloads[event.ApprovalRequested](w)).ToolName,
			only(w, payloads[event.ToolStarted](w)).ToolName,
			finished.ToolName,
		})
		assert.Equal(w, []string{"docs__search"}, w.lastPrompt().Tools)
		assert.Contains(w, only(w, w.lastPrompt().Results).Text, "search with [redacted]")
		assert.Equal(w, imageURL, w.lastPrompt().Results[0].Files)
		assert.Subset(w, map[string]any(only(w, server.calls).Meta), object{
			"idempotency_key": finished.CallID,
			"call_id":         finished.CallID,
			"tenant":          "default",
			"session_id":      "s1",
			"user":            "u7",
		})
		assert.Equal(w, "Uses [redacted]", only(w, w.docsStatus().Tools).Description)
		w.neverSaw("canary")
	})
}

func TestAnMCPServersAnswerDecidesTheOutcome(t *testing.T) {
	calls := []agentsim.Call{
		searchFor(""),
		searchFor("structured"),
		searchFor("error"),
		searchFor("fault"),
		searchFor("slow"),
		{Name: "docs__search", Arguments: `{"q":1}`},
	}
	onEachTransport(t, calling(calls...), func(w *world, server *docs) {
		w.withDocs("")
		w.finish(w.send("search"))
		assert.Equal(w, []string{"ok", "ok", "error", "error", "unknown", "error"}, w.verdicts())
		assert.Equal(w, `{"n":1}`, w.lastPrompt().Results[1].Text)
		assert.Contains(w, w.lastPrompt().Results[3].Text, "out of order")
		assert.Equal(w, 5, server.count("tools/call"))
		pass(2 * time.Minute)
	})
}

func TestHintsLoosenNothingUnlessTheyAreTrusted(t *testing.T) {
	for keys, want := range map[string]struct {
		verdicts []string
		attempts int
	}{
		", approval: ask": {[]string{"asks", "asks"}, 0},
		", approval: allow, tools: {publish: {approval: ask}}":  {[]string{"error", "asks"}, 1},
		", approval: ask, trust_hints: true":                    {[]string{"error", "asks"}, 5},
		", tools: {publsh: {approval: deny}}":                   {[]string{"asks", "asks"}, 0},
		", approval: deny, trust_hints: true":                   {[]string{"denied", "denied"}, 0},
		", trust_hints: true, tools: {search: {approval: ask}}": {[]string{"asks", "ok"}, 1},
	} {
		t.Run(keys, func(t *testing.T) {
			runOnOne(t, calling(searchFor("fault"), publishCall), func(w *world) {
				server := w.startDocs("streamable")
				w.withDocs(keys)
				w.settle(w.send("go"))
				assert.Equal(w, want.verdicts, w.verdicts())
				assert.Equal(w, want.attempts, server.count("tools/call"))
			})
		})
	}
}

func TestAWarmTurnListsNothingAndAnUnchangedServerKeepsItsCatalogue(t *testing.T) {
	onEachTransport(t, calling(searchFor("")), func(w *world, server *docs) {
		w.withDocs("")
		w.finish(w.send("cold"))
		pass(time.Minute)
		w.finish(w.send("warm"))
		w.withDocs(", allow: [search], timeout: 9s", "You help with orders.", "You search.")
		w.finish(w.sendTo("other", "after a deploy"))
		assert.Equal(w, []string{"docs__search"}, w.lastPrompt().Tools)
		assert.Equal(w, []int{1, 3}, []int{server.count("tools/list"), server.count("tools/call")})

		w.withDocs(", transport: " + map[bool]string{true: "sse", false: "http"}[server.transport == "sse"])
		w.finish(w.sendTo("other", "after a change to the connection"))
		assert.Equal(w, 2, server.count("tools/list"))
	})
}

func TestAnOldCatalogueIsRenewedBehindATurn(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		server := w.startDocs("stateless")
		w.withDocs("")
		w.finish(w.send("hi"))
		server.stop()
		server.start("files.read/all")
		pass(time.Hour)
		assert.Equal(w, 1, server.count("tools/list"), "nothing is listed while no turn comes")

		w.finish(w.send("still the old list"))
		assert.Len(w, w.lastPrompt().Tools, 2)
		pass(time.Second)
		w.finish(w.send("the new list"))
		assert.Regexp(w, `^docs__files_read_all_\w{6}$`, w.lastPrompt().Tools[0])
	})
}

func TestARestartedServerIsReconnectedAndCostsNoCall(t *testing.T) {
	onEachTransport(t, calling(publishCall), func(w *world, server *docs) {
		w.withDocs("")
		w.finish(w.send("one"))
		server.stop()
		server.start()
		w.finish(w.send("two"))

		server.stop()
		w.finish(w.send("three"))
		pass(time.Second)
		down := w.docsStatus()
		assert.Equal(
			w,
			[]any{"failed", "the server could not be reached; check url", 2},
			[]any{down.Status, *down.Error, len(down.Tools)},
		)

		server.start("added")
		up := decode[api.MCPServer](w, http.StatusOK, w.do("POST", "/v1/mcp-servers/docs/reconnect", nil))
		assert.Equal(w, []any{"connected", 3}, []any{up.Status, len(up.Tools)})
		w.finish(w.send("four"))
		assert.Equal(w, []string{"ok", "ok", "error", "ok"}, w.verdicts())
		assert.Equal(w, 3, server.count("tools/call"))
	})
}

func TestAServerLostDuringACallLeavesItUnknown(t *testing.T) {
	onEachTransport(t, calling(searchFor("slow")), func(w *world, server *docs) {
		w.withDocs("")
		turn := w.send("search")
		pass(5 * time.Second)
		server.stop()
		server.start()
		w.finish(turn)
		assert.Equal(w, []string{"unknown"}, w.verdicts())
		assert.Equal(w, 1, server.count("tools/call"))
		pass(2 * time.Minute)
	})
}

func TestAFailingServerDoesNotFailItsAgent(t *testing.T) {
	for want, serve := range map[string]func(*world){
		"could not be reached": func(*world) {},
		"answered HTTP 401":    func(w *world) { w.startDocs("streamable"); w.setEnv("SHOP_AUTH", "Bearer other") },
		"answered HTTP 307": func(w *world) {
			w.serve("docs.invalid", replying(307, "", "Location", "http://shop.invalid/"))
		},
		"secrets could not be": func(w *world) { w.setEnv("SHOP_AUTH", "") },
		"does not answer as":   func(w *world) { w.serve("docs.invalid", replying(200, "<html>canary</html>")) },
		"no answer within 15s": func(w *world) {
			w.serve("docs.invalid", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				<-r.Context().Done()
			}))
		},
	} {
		t.Run(want, func(t *testing.T) {
			runOnOne(t, chat, func(w *world) {
				serve(w)
				w.withDocs("")
				w.finish(w.send("hi"))
				pass(time.Minute)
				turn := w.finish(w.send("again"))
				assert.Less(w, turn.EndedAt.Sub(turn.CreatedAt), time.Second, "only the first turn waits")
				assert.Contains(w, *w.docsStatus().Error, want)
				assert.Empty(w, w.shopEffects())
				pass(time.Minute)
			})
		})
	}
}

func TestALegacyServerCannotSendItsCredentialsElsewhere(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.serve("docs.invalid", http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
			replying(200, "event: endpoint\ndata: http://shop.invalid/\n\n", "Content-Type", "text/event-stream")(out, r)
			_ = http.NewResponseController(out).Flush()
			<-r.Context().Done()
		}))
		w.withDocs(", transport: sse")
		w.finish(w.send("hi"))
		assert.Equal(w, "failed", w.docsStatus().Status)
		assert.Empty(w, w.shopEffects())
	})
}

func TestDisablingAServerOrNarrowingItsListStopsAnApprovedCall(t *testing.T) {
	for _, keys := range []string{", disabled: true", ", allow: [search]", ", allow: []"} {
		runOnOne(t, calling(publishCall), func(w *world) {
			server := w.startDocs("stateless")
			w.withDocs(", approval: ask")
			turn := w.await(w.send("publish"), session.Waiting)
			w.withDocs(keys)
			w.finish(turn)
			w.finish(w.send("again"))
			assert.Equal(w, []string{"denied", "error"}, w.verdicts())
			assert.Zero(w, server.count("tools/call"))
		})
	}
}

func TestTheStatusSaysWhereTheConfigDoesNotFitTheServer(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.startDocs("stateless")
		w.withDocs(", disabled: true")
		assert.Equal(w, "disabled", w.docsStatus().Status)
		w.refused(http.StatusConflict, "mcp_server_disabled", w.do("POST", "/v1/mcp-servers/docs/reconnect", nil))
		w.refused(http.StatusNotFound, "mcp_server_not_found", w.do("GET", "/v1/mcp-servers/dogs", nil))

		w.withDocs(", tools: {publsh: {approval: deny}, search: {dedupe_by: [query]}}")
		assert.Equal(w, "connecting", w.docsStatus().Status)
		pass(time.Second)
		status := w.docsStatus()
		assert.Equal(w, "docs__publish", only(w, status.Tools).Name)
		assert.Regexp(w, `"search" is left out.*"query".*names a tool "publsh"`, strings.Join(status.Warnings, " "))
	})
}
