package agentsim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

const maxRequestBytes = 4 << 20

// request is one call, with its session if its path names one.
type request struct {
	*http.Request
	body    []byte
	session *agentSession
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
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(e.status)
	_ = json.NewEncoder(w).Encode(object{"error": object{"type": e.kind, "code": orNull(e.code), "message": e.message, "param": orNull(e.param)}})
}

func badRequest(param, format string, args ...any) *refusal {
	return &refusal{status: http.StatusBadRequest, kind: "invalid_request_error", param: param, message: fmt.Sprintf(format, args...)}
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
		mux.HandleFunc(method+" /v1/agents/sessions"+path, func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, op, handle) })
	}
	route("POST", "", Create, s.create)
	route("GET", "", ListSessions, s.listSessions)
	route("GET", "/{id}", GetSession, func(r request) reply { return respond(r.session.wire()) })
	route("DELETE", "/{id}", Delete, deleteSession)
	route("POST", "/{id}/events", SendMessage, receiveEvents)
	route("GET", "/{id}/events", Attach, func(r request) reply { return reply{status: http.StatusOK, stream: r.session.attach()} })
	route("GET", "/{id}/turns", ListTurns, s.listTurns)
	route("GET", "/{id}/turns/{turn}", GetTurn, getTurn)
	route("GET", "/{id}/turns/{turn}/items", ListItems, s.listItems)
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
		fault.strike(w)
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
		fault.strike(w)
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
	if key := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "); key != s.apiKey {
		// The real service echoes part of the key. Echoing all of it shows up any client that stores the body.
		return refuse(&refusal{status: http.StatusUnauthorized, kind: "invalid_request_error", code: "invalid_api_key", message: "Wrong key: " + key})
	}
	if r.Header.Get("OpenAI-Beta") != "agents=v1" {
		return refuse(&refusal{status: http.StatusBadRequest, kind: "invalid_request_error", code: "invalid_beta", message: "Set OpenAI-Beta."})
	}
	if len(r.body) > maxRequestBytes {
		return refuse(&refusal{status: http.StatusRequestEntityTooLarge, kind: "invalid_request_error", message: "The request is too large."})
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

// create ignores Idempotency-Key, as the real service does.
func (s *Server) create(r request) reply {
	var body createBody
	if why := cmp.Or(decodeStrictly(r.body, &body), body.check()); why != nil {
		return refuse(why)
	}
	prompt, why := readInput(body.Input)
	if why != nil {
		return refuse(why)
	}
	session := s.newSession(body)
	answer := reply{status: http.StatusCreated, body: session.wire()}
	if body.Stream {
		answer.stream = session.attach()
		answer.stream.untilIdle = true
	}
	session.emit("created", object{"session": session.wire()})
	session.startTurn(prompt)
	return answer
}

func deleteSession(r request) reply {
	if !r.session.deleted && r.session.busy() {
		return refuse(conflict("A turn is running."))
	}
	r.session.remove()
	return respond(object{"id": r.session.id, "object": "agent.session.deleted", "deleted": true})
}

func getTurn(r request) reply {
	if turn := r.session.turn(r.PathValue("turn")); turn != nil {
		return respond(r.session.wireTurn(turn))
	}
	return refuse(notFound("turn"))
}

func (s *Server) listSessions(r request) reply {
	var all []object
	for _, session := range s.sessions {
		matches := !session.deleted
		for name, values := range r.URL.Query() {
			if key, isFilter := strings.CutPrefix(name, "metadata["); isFilter && !s.quirks.IgnoreFilter {
				matches = matches && session.metadata[strings.TrimSuffix(key, "]")] == values[0] && time.Since(session.created) >= s.quirks.ListLag
			}
		}
		if matches {
			all = append(all, session.wire())
		}
	}
	return s.page(r, all, "")
}

func (s *Server) listTurns(r request) reply {
	var all []object
	for _, turn := range r.session.turns {
		if s.quirks.Noise {
			all = append(all, r.session.subagentTurn(turn))
		}
		all = append(all, r.session.wireTurn(turn))
	}
	return s.page(r, all, "")
}

func (s *Server) listItems(r request) reply {
	turn := r.session.turn(r.PathValue("turn"))
	if turn == nil {
		return refuse(notFound("turn"))
	}
	finished := slices.DeleteFunc(slices.Clone(turn.items), func(item object) bool { return item["status"] == "in_progress" })
	return s.page(r, finished, "cursor_")
}

// page cuts a list that is oldest first. With a cursorPrefix, last_id is not an item's id, and only it will do as after.
func (s *Server) page(r request, all []object, cursorPrefix string) reply {
	query := r.URL.Query()
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), "20"))
	if err != nil || limit < 1 || limit > 100 {
		return refuse(badRequest("limit", "limit must be from 1 to 100."))
	}
	limit = min(limit, cmp.Or(s.quirks.MaxPageSize, limit))
	switch query.Get("order") {
	case "", "desc":
		slices.Reverse(all)
	case "asc":
	default:
		return refuse(badRequest("order", "order must be asc or desc."))
	}
	if after := query.Get("after"); after != "" {
		i := slices.IndexFunc(all, func(entry object) bool { return cursorPrefix+entry["id"].(string) == after })
		if i < 0 {
			return refuse(badRequest("after", "No such cursor."))
		}
		all = all[i+1:]
	}
	data := append([]object{}, all[:min(limit, len(all))]...)
	body := object{"object": "list", "data": data, "has_more": len(all) > limit, "first_id": nil, "last_id": nil}
	if len(data) > 0 {
		body["first_id"], body["last_id"] = data[0]["id"], cursorPrefix+data[len(data)-1]["id"].(string)
	}
	return respond(body)
}
