package agentsim

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// This file and the other managed ones are Anthropic's sessions API.

// maxManagedTools counts a toolset as one tool.
const maxManagedTools = 256

func (s *Server) routeManaged(mux *http.ServeMux) {
	route := func(pattern string, op Op, handle func(request) reply) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, op, handle) })
	}
	for path, prefix := range map[string]string{"/v1/agents": "agent_", "/v1/environments": "env_"} {
		route("POST "+path, Provision, func(r request) reply { return s.provision(r, prefix) })
		route("GET "+path, ListSessions, func(r request) reply {
			otherKind := func(p object) bool { return !strings.HasPrefix(p["id"].(string), prefix) }
			return s.cursorPage(r, slices.DeleteFunc(slices.Clone(s.provisions), otherKind))
		})
	}
	route("POST /v1/sessions", Create, s.createManaged)
	route("GET /v1/sessions", ListSessions, s.listManaged)
	route("GET /v1/sessions/{id}", GetSession, func(r request) reply { return respond(r.managed.wire()) })
	route("DELETE /v1/sessions/{id}", Delete, func(r request) reply {
		if r.managed.status == "running" {
			return refuse(badRequest("", "The session is running."))
		}
		r.managed.remove()
		return respond(object{"id": r.managed.id, "type": "session_deleted"})
	})
	route("POST /v1/sessions/{id}/events", SendMessage, receiveManaged)
	route("GET /v1/sessions/{id}/events", ListItems, s.listEvents)
	route("GET /v1/sessions/{id}/events/stream", Attach, func(r request) reply {
		joined := r.managed.join()
		joined.push(": connected\n\n")
		r.managed.previews = slices.Contains(r.URL.Query()["event_deltas[]"], "agent.message")
		return reply{status: http.StatusOK, stream: joined}
	})
}

func (s *Server) provision(r request, prefix string) reply {
	var body struct {
		Name   string `json:"name"`
		Model  string `json:"model"`
		Config struct {
			Type       string `json:"type"`
			Networking object `json:"networking"`
		} `json:"config"`
	}
	isAgent := prefix == "agent_"
	switch why := decodeStrictly(r.body, &body); {
	case why != nil:
		return refuse(why)
	case body.Name == "",
		isAgent && body.Model == "",
		!isAgent && body.Config.Type != "cloud" && body.Config.Type != "self_hosted":
		return refuse(badRequest("", "A name is required, with an agent's model or an environment's type."))
	case body.Model == MissingModel:
		return refuse(notFound("model"))
	}
	made := object{
		"id":     newID(prefix),
		"name":   body.Name,
		"config": object{"type": body.Config.Type, "networking": body.Config.Networking},
	}
	s.provisions = append(s.provisions, made)
	return respond(made)
}

// ForgetProvisions removes Anthropic's agents and environments, as if someone had archived them.
func (s *Server) ForgetProvisions() { s.locked(func() { s.provisions = nil }) }

func (s *Server) provisioned(id string) object {
	if i := slices.IndexFunc(s.provisions, func(p object) bool { return p["id"] == id }); i >= 0 {
		return s.provisions[i]
	}
	return nil
}

func (s *Server) createManaged(r request) reply {
	var body struct {
		Agent struct {
			Type   string       `json:"type"`
			ID     string       `json:"id"`
			Model  managedModel `json:"model"`
			System string       `json:"system"`
			Tools  []struct {
				Type          string   `json:"type"`
				Name          string   `json:"name"`
				Description   string   `json:"description"`
				InputSchema   object   `json:"input_schema"`
				Server        string   `json:"mcp_server_name"`
				DefaultConfig object   `json:"default_config"`
				Configs       []object `json:"configs"`
			} `json:"tools"`
			Servers []object `json:"mcp_servers"`
		} `json:"agent"`
		EnvironmentID string            `json:"environment_id"`
		Metadata      map[string]string `json:"metadata"`
	}
	if why := decodeStrictly(r.body, &body); why != nil {
		return refuse(why)
	}
	for _, id := range []string{body.Agent.ID, body.EnvironmentID} {
		if s.provisioned(id) == nil {
			return refuse(notFound("resource " + id))
		}
	}
	if body.Agent.Model.ID == MissingModel {
		return refuse(notFound("model"))
	}
	if len(body.Agent.Tools) > maxManagedTools {
		return refuse(badRequest("", "agent.tools: at most %d are allowed.", maxManagedTools))
	}
	environment, _ := json.Marshal(s.provisioned(body.EnvironmentID)["config"])
	session := &managedSession{
		server:     s,
		id:         s.quirks.IDPrefix + newID("sesn_"),
		agentID:    body.Agent.ID,
		model:      cmp.Or(s.quirks.ServedModel, body.Agent.Model.ID),
		system:     body.Agent.System,
		metadata:   body.Metadata,
		created:    time.Now(),
		status:     "idle",
		stop:       func() {},
		setup:      string(r.body) + string(environment),
		selfHosted: strings.Contains(string(environment), "self_hosted"),
		sealed:     strings.Contains(string(environment), `"type":"limited"`),
	}
	for _, tool := range body.Agent.Tools {
		if tool.Type == "custom" &&
			(!functionName.MatchString(tool.Name) || tool.Description == "" || tool.InputSchema["type"] != "object") {
			return refuse(badRequest("", "A custom tool needs a name, a description and an object's schema."))
		}
		session.tools = append(session.tools, cmp.Or(tool.Name, tool.Server, tool.Type))
	}
	s.managed = append(s.managed, session)
	return respond(session.wire())
}

func (s *Server) listManaged(r request) reply {
	since, _ := time.Parse(time.RFC3339, r.URL.Query().Get("created_at[gte]"))
	var all []object
	for _, session := range slices.Backward(s.managed) {
		if !session.deleted && session.agentID == r.URL.Query().Get("agent_id") && !session.created.Before(since) &&
			time.Since(session.created) >= s.quirks.ListLag {
			all = append(all, session.wire())
		}
	}
	return s.cursorPage(r, all)
}

func (s *Server) listEvents(r request) reply {
	all := slices.Clone(r.managed.events)
	if !s.quirks.HideQueued {
		all = append(all, r.managed.queued...)
	}
	if types := r.URL.Query()["types[]"]; types != nil {
		all = slices.DeleteFunc(all, func(e object) bool { return !slices.Contains(types, e["type"].(string)) })
	}
	if r.URL.Query().Get("order") == "desc" {
		slices.Reverse(all)
	}
	return s.cursorPage(r, all)
}

func (s *Server) cursorPage(r request, all []object) reply {
	limit, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("limit"), "20"))
	if err != nil || limit < 1 || limit > 1000 {
		return refuse(badRequest("", "limit is out of range."))
	}
	if cursor := r.URL.Query().Get("page"); cursor != "" {
		i := slices.IndexFunc(all, func(entry object) bool { return "page_"+entry["id"].(string) == cursor })
		if i < 0 {
			return refuse(badRequest("", "No such page."))
		}
		all = all[i:]
	}
	limit = min(limit, cmp.Or(s.quirks.MaxPageSize, limit), len(all))
	page := object{"data": append([]object{}, all[:limit]...), "next_page": nil}
	if limit < len(all) {
		page["next_page"] = "page_" + all[limit]["id"].(string)
	}
	return respond(page)
}

func receiveManaged(r request) reply {
	var batch struct {
		Events []object `json:"events"`
	}
	if decodeStrictly(r.body, &batch) != nil || len(batch.Events) == 0 {
		return refuse(badRequest("", "events is required."))
	}
	saved := []object{}
	for _, event := range batch.Events {
		kept, why := r.managed.receive(event)
		if why != nil {
			return refuse(why)
		}
		if kept {
			saved = append(saved, event)
		}
	}
	return respond(object{"data": saved})
}
