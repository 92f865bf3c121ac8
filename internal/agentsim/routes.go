package agentsim

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
)

const maxRequestBytes = 4 << 20

// request is one call, with its session if its path names one.
type request struct {
	*http.Request
	body    []byte
	session *agentSession
	managed *managedSession
}

// reply is a JSON body, an event stream, or a refusal.
type reply struct {
	status  int
	body    any
	stream  *subscriber
	refusal *refusal
}

type refusal struct {
	status                     int
	kind, code, message, param string
}

func (e *refusal) write(w http.ResponseWriter) {
	if converse, ok := w.(converseWriter); ok {
		converse.refuse(e)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(e.status)
	details := object{"type": e.kind, "code": orNull(e.code), "message": e.message, "param": orNull(e.param)}
	_ = json.NewEncoder(w).Encode(object{"error": details})
}

func badRequest(param, format string, args ...any) *refusal {
	return &refusal{
		status:  http.StatusBadRequest,
		kind:    "invalid_request_error",
		param:   param,
		message: fmt.Sprintf(format, args...),
	}
}

func conflict(message string) *refusal {
	return &refusal{status: http.StatusConflict, kind: "conflict_error", message: message}
}

func notFound(what string) *refusal {
	return &refusal{status: http.StatusNotFound, kind: "not_found_error", message: "No such " + what + "."}
}

func refuse(why *refusal) reply { return reply{refusal: why} }
func respond(body any) reply    { return reply{status: http.StatusOK, body: body} }

func (s *Server) newRoutes() http.Handler {
	mux := http.NewServeMux()
	route := func(method, path string, op Op, handle func(request) reply) {
		mux.HandleFunc(
			method+" /v1/agents/sessions"+path,
			func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, op, handle) },
		)
	}
	route("POST", "", Create, s.create)
	route("GET", "", ListSessions, s.listSessions)
	route("GET", "/{id}", GetSession, func(r request) reply { return respond(r.session.wire()) })
	route("DELETE", "/{id}", Delete, deleteSession)
	route("POST", "/{id}/events", SendMessage, receiveEvents)
	route("GET", "/{id}/events", Attach, func(r request) reply {
		return reply{status: http.StatusOK, stream: r.session.attach()}
	})
	route("GET", "/{id}/turns", ListTurns, s.listTurns)
	route("GET", "/{id}/turns/{turn}", GetTurn, getTurn)
	route("GET", "/{id}/turns/{turn}/items", ListItems, s.listItems)
	mux.HandleFunc("GET /v1/models", func(w http.ResponseWriter, r *http.Request) {
		s.serve(w, r, ListModels, func(request) reply { return respond(map[string]any{"object": "list", "data": []any{}}) })
	})
	s.routeManaged(mux)
	s.routeBedrock(mux)
	modelAPIs := map[string]modelAPI{
		"/v1/chat/completions": chatAPI{},
		"/v1/responses":        responsesAPI{},
		"/v1/messages":         messagesAPI{},
	}
	for path, api := range modelAPIs {
		mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
			s.serve(w, r, CallModel, func(r request) reply { return s.callModel(r, api) })
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { notFound("route").write(w) })
	return mux
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request, op Op, handle func(request) reply) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	if op == SendMessage {
		op = inputOp(body)
	}
	fault := s.nextFault(op)
	if fault != nil && !fault.Applied {
		fault.fail(w)
		return
	}
	var answer reply
	var encoded []byte
	s.locked(func() {
		answer = s.dispatch(request{Request: r, body: body}, handle)
		encoded, _ = json.Marshal(answer.body)
	})
	if answer.stream != nil {
		defer s.locked(answer.stream.leave)
	}
	switch {
	case fault != nil:
		fault.fail(w)
	case answer.refusal != nil:
		answer.refusal.write(w)
	case answer.stream != nil:
		s.stream(w, r, answer)
	case answer.body == nil:
		w.WriteHeader(answer.status)
	default:
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(answer.status)
		_, _ = w.Write(encoded)
	}
}

func (s *Server) dispatch(r request, handle func(request) reply) reply {
	if isForBedrock(r) {
		return s.dispatchBedrock(r, handle)
	}
	path := strings.TrimPrefix(r.URL.Path, "/v1/")
	isAgents := strings.HasPrefix(path, "agents/")
	isOpenAIModels := path == "models" && r.Header.Get("X-Api-Key") == ""
	if !isAgents && !isOpenAIModels && path != "responses" && path != "chat/completions" {
		return s.dispatchAnthropic(r, handle)
	}
	if key := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "); key != s.apiKey {
		// The real service echoes part of the key. Echoing all of it shows up any client that stores the body.
		return refuse(&refusal{
			status:  http.StatusUnauthorized,
			kind:    "invalid_request_error",
			code:    "invalid_api_key",
			message: "Wrong key: " + key,
		})
	}
	if isAgents && r.Header.Get("OpenAI-Beta") != "agents=v1" {
		return refuse(&refusal{
			status:  http.StatusBadRequest,
			kind:    "invalid_request_error",
			code:    "invalid_beta",
			message: "Set OpenAI-Beta.",
		})
	}
	if len(r.body) > maxRequestBytes {
		return refuse(&refusal{
			status:  http.StatusRequestEntityTooLarge,
			kind:    "invalid_request_error",
			message: "The request is too large.",
		})
	}
	if id := r.PathValue("id"); id != "" {
		i := slices.IndexFunc(s.sessions, func(session *agentSession) bool { return session.id == id })
		if i < 0 || s.sessions[i].deleted && r.Method != http.MethodDelete {
			return refuse(notFound("session"))
		}
		r.session = s.sessions[i]
	}
	return handle(r)
}
