package agentsim

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// modelAPI is one of the APIs that answer a single model call. Its methods run under the server's lock.
type modelAPI interface {
	// read checks a request, and fills in its conversation.
	read(s *Server, body []byte, c *conversation) *refusal
	// overflow is the refusal of a prompt that is too long.
	overflow() *refusal
	// write returns the frames of an answer. An empty one is a pause between words.
	write(s *Server, c *conversation, step Step) []string
}

// conversation is a request, whatever its form.
type conversation struct {
	attached bool
	// images holds every image of a user's message, and version is Anthropic's header of that name.
	images  []string
	version string
	// constrained means that the request asks for constrained decoding.
	constrained bool
	model       string
	prompt      Prompt
	// inputs counts the user's messages, and open holds the calls that still need a result.
	inputs int
	open   map[string]string
	ids    map[string]bool
	// prefix stands for all that a signature covers, and signed is the last signature in it.
	prefix, signed string
	wantsUsage     bool
	usage          Usage
}

func (c *conversation) requireResults() *refusal {
	if len(c.open) > 0 {
		return badRequest("messages", "Each tool call needs a result, straight after it.")
	}
	return nil
}

func (c *conversation) user(texts []string, images, documents []string) *refusal {
	if len(texts)+len(images)+len(documents) == 0 {
		return badRequest("messages", "A message must not be empty.")
	}
	p := &c.prompt
	if p.Input != "" {
		p.Earlier = append(p.Earlier, p.Input)
	}
	for _, result := range p.Results {
		p.Earlier = append(p.Earlier, result.Text)
	}
	c.inputs++
	p.Input = strings.Join(texts, "\n\n")
	p.Images = images
	c.images = append(c.images, images...)
	p.Documents = documents
	p.Round = 0
	p.Results = nil
	return c.requireResults()
}

func (c *conversation) assistant(text string) *refusal {
	if text != "" {
		c.prompt.Earlier = append(c.prompt.Earlier, text)
	}
	return c.requireResults()
}

func (c *conversation) call(id, name, arguments string) *refusal {
	if id == "" || c.ids[id] || !json.Valid([]byte(arguments)) {
		return badRequest("messages", "A tool call needs an id of its own, and arguments that are JSON.")
	}
	if !toolName.MatchString(name) {
		return badRequest("messages", "A tool call's name does not match the pattern %s.", toolName)
	}
	if len(c.open) == 0 {
		c.prompt.Round++
	}
	c.ids[id] = true
	c.open[id] = name
	return nil
}

func (c *conversation) result(id, text string, failed bool, files ...string) *refusal {
	name, open := c.open[id]
	if !open {
		return badRequest("messages", "A tool result answers no open call.")
	}
	delete(c.open, id)
	c.prompt.Results = append(c.prompt.Results, Result{Name: name, Success: !failed, Text: text})
	c.attach(files)
	return nil
}

// attach adds files to the last result.
func (c *conversation) attach(files []string) {
	c.prompt.Results[len(c.prompt.Results)-1].Files = strings.Join(files, " ")
	c.attached = c.attached || len(files) > 0
}

var errTextOnly = badRequest("", "This model takes only text.")

func (s *Server) callModel(r request, api modelAPI) reply {
	c := &conversation{open: map[string]string{}, ids: map[string]bool{}, usage: StepUsage}
	c.version = r.Header.Get("Anthropic-Version")
	c.prompt.Request = string(r.body)
	readErr := api.read(s, r.body, c)
	if why := cmp.Or(readErr, c.requireResults()); why != nil {
		return refuse(why)
	}
	switch {
	case c.model == "" || c.inputs == 0:
		return refuse(badRequest("", "A model and a user's message are required."))
	case c.attached && s.quirks.TextOnly:
		return refuse(errTextOnly)
	case c.model == MissingModel:
		return refuse(notFound("model"))
	case s.quirks.ContextBytes > 0 && c.prompt.size() > s.quirks.ContextBytes:
		return s.overflow(api)
	case c.constrained && s.quirks.NoFormat:
		return refuse(badRequest("", "This model cannot do that."))
	case s.quirks.BadImage != "" && strings.Contains(strings.Join(c.images, " "), s.quirks.BadImage):
		return refuse(badRequest("", "The image could not be processed."))
	}
	filtered := c.prompt.holds(s.quirks.Filter)
	if _, refusesInStream := api.(messagesAPI); filtered && (s.quirks.FilterAs != "" || !refusesInStream) {
		return s.filtered()
	}
	c.model = cmp.Or(s.quirks.ServedModel, c.model)

	id := fmt.Sprint(c.inputs, c.prompt.Input)
	i := slices.IndexFunc(s.exchanges, func(t *turn) bool { return t.id == id })
	if i < 0 {
		i = len(s.exchanges)
		s.exchanges = append(s.exchanges, &turn{id: id})
	}
	t := s.exchanges[i]
	// A worker that was paused may send an earlier step late.
	t.status = "in_progress"
	if c.prompt.Round >= t.prompt.Round {
		t.prompt = c.prompt
	}
	t.usage.add(c.usage)

	out := new(hub).join()
	deltaPause := s.quirks.DeltaPause
	s.running.Go(func() {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(s.ctx, cancel)()
		step := Step{refused: true}
		if !filtered {
			step = s.model(c.prompt)
		}
		status := "cancelled"
		var frames []string
		s.locked(func() { frames = api.write(s, c, step) })
		for alive := pause(ctx, step.Think); alive && len(frames) > 0; frames = frames[1:] {
			if frames[0] == "" {
				alive = pause(ctx, deltaPause)
				continue
			}
			s.locked(func() {
				out.push(frames[0])
				if len(frames) == 1 {
					status = ""
					t.status = pick(len(step.Calls) > 0, "waiting", "completed")
				}
			})
		}
		s.locked(func() {
			t.status = cmp.Or(status, t.status)
			out.end()
		})
	})
	return reply{status: http.StatusOK, stream: out}
}

func dataFrame(event object) string {
	encoded, _ := json.Marshal(event)
	if kind, named := event["type"].(string); named {
		return fmt.Sprintf("event: %s\ndata: %s\n\n", kind, encoded)
	}
	return fmt.Sprintf("data: %s\n\n", encoded)
}

// words returns a frame for each word of a text, with pauses between them.
func words(text string, frame func(word string) string) (frames []string) {
	for word := range strings.SplitAfterSeq(text, " ") {
		frames = append(frames, "", frame(word))
	}
	return frames
}

func halves(text string) []string { return []string{text[:len(text)/2], text[len(text)/2:]} }

func (s *Server) sign(parts ...any) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, s.quirks.SigningKey, parts)))[:32]
}
