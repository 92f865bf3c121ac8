package agentsim

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// create ignores Idempotency-Key, as the real service does.
func (s *Server) create(r request) reply {
	var body createBody
	decodeErr := decodeStrictly(r.body, &body)
	if why := cmp.Or(decodeErr, body.check()); why != nil {
		return refuse(why)
	}
	prompt, why := readInput(body.Input)
	if why != nil {
		return refuse(why)
	}
	session := s.newSession(body)
	session.setup = string(r.body)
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
				matches = matches && session.metadata[strings.TrimSuffix(key, "]")] == values[0] &&
					time.Since(session.created) >= s.quirks.ListLag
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
	finished := slices.DeleteFunc(
		slices.Clone(turn.items),
		func(item object) bool { return item["status"] == "in_progress" },
	)
	return s.page(r, finished, "cursor_")
}

// page returns one page of a list that is oldest first. With a cursorPrefix, last_id is not an item's id, and "after"
// accepts only such a cursor.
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
		body["first_id"] = data[0]["id"]
		body["last_id"] = cursorPrefix + data[len(data)-1]["id"].(string)
	}
	return respond(body)
}
