package api

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/follow"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

const eventStreamType = "text/event-stream"

// InResumable is the part of a request that resumes a stream.
type InResumable struct {
	LastEventID string `header:"Last-Event-ID" doc:"For a stream: the id of the last frame received. It takes the place of after."`
}

// resumeAfter returns the event after which a stream begins.
func (in InResumable) resumeAfter(byDefault int64) (int64, error) {
	if in.LastEventID == "" {
		return byDefault, nil
	}
	seq, err := strconv.ParseUint(in.LastEventID, 10, 40)
	if err != nil {
		return 0, apierr.Invalid("Last-Event-ID", "send the id of the last frame received, which is a whole number")
	}
	return int64(seq), nil
}

// InUntil is the part of a request that ends a stream or a wait early.
type InUntil struct {
	Until string `query:"until" enum:"idle" doc:"With idle, a stream or a wait also ends once nothing in the session runs or is about to."`
}

func (in InUntil) isReached(head *session.Head) bool {
	return in.Until != "" && head.NothingRuns(time.Now())
}

// wantsOnlyStream is false of a client that takes JSON too, as some do for every request.
func wantsOnlyStream(accept string) bool {
	return accepts(accept, eventStreamType) && !accepts(accept, jsonType)
}

func accepts(accept, mediaType string) bool {
	return strings.Contains(strings.ToLower(accept), mediaType)
}

// eventOrDelta documents the data of a frame in a session's or a turn's stream.
func eventOrDelta(api huma.API) *huma.Schema {
	registry := api.OpenAPI().Components.Schemas
	return &huma.Schema{
		Description: "The data of a frame. An event's frame has its seq as id and its type as name. A delta frame has no id.",
		OneOf:       []*huma.Schema{schemaOf[Event](registry), schemaOf[ledger.Delta](registry)},
	}
}

// framesOf documents a stream as OpenAPI tools read one: each frame is an object, whose data is JSON in a string.
func framesOf(data *huma.Schema) *huma.MediaType {
	return &huma.MediaType{Schema: &huma.Schema{
		Type:     huma.TypeObject,
		Required: []string{"data"},
		Properties: map[string]*huma.Schema{
			"id":    {Type: huma.TypeString},
			"event": {Type: huma.TypeString},
			"data": {
				Type:       huma.TypeString,
				Extensions: map[string]any{"contentMediaType": jsonType, "contentSchema": data},
			},
		},
	}}
}

// alsoStreams documents the stream that a JSON route gives on request. It is in an extension, because a generated
// client would otherwise have to treat every JSON answer as one that might be a frame.
func alsoStreams(api huma.API, response *huma.Response) {
	response.Extensions = map[string]any{"x-event-stream": framesOf(eventOrDelta(api))}
}

func (s *Server) routeTurnEvents(api huma.API) {
	documented := responses[Event](
		api, map[int]string{200: "The turn's events and text, until it ends or waits, for at most 14 minutes."},
	)
	documented["200"].Content = map[string]*huma.MediaType{eventStreamType: framesOf(eventOrDelta(api))}
	route(api, huma.Operation{
		OperationID: "follow-turn",
		Method:      http.MethodGet,
		Path:        "/v1/sessions/{id}/turns/{turn}/events",
		Summary:     "Stream a turn",
		Responses:   documented,
	}, s.followTurn)
}

func (s *Server) followTurn(ctx context.Context, in *struct {
	InTurn
	InResumable
	InUntil
	After optionalSeq `query:"after" doc:"Only events with a higher seq."`
},
) (*huma.StreamResponse, error) {
	ref, refErr := in.ref()
	after, err := in.resumeAfter(in.After.Seq)
	if err := cmp.Or(refErr, err); err != nil {
		return nil, err
	}
	return s.streamTurn(ctx, ref, in.TurnID, after, in.InUntil)
}

func (s *Server) streamSession(head session.Head, after int64, until InUntil) *huma.StreamResponse {
	return framesResponse(func(ctx context.Context, out *follow.Frames) {
		out.Printf("retry: 250\n\n")
		s.follower().Stream(ctx, out, sessionReader{out, until}, head, after, stackspec.MaxWait)
	})
}

func (s *Server) streamTurn(
	ctx context.Context, ref session.Ref, turnID string, after int64, until InUntil,
) (*huma.StreamResponse, error) {
	head, err := s.Engine.Ledger.Head(ctx, ref)
	if err != nil {
		return nil, err
	}
	turn, err := s.Engine.Ledger.Turn(ctx, head, turnID)
	if turn == nil {
		return nil, cmp.Or(err, error(session.NoTurn(ref, turnID)))
	}
	// An id that the session has not reached is from some other stream.
	if after > head.Seq {
		after = 0
	}
	after = max(after, turn.AcceptedSeq-1)
	return framesResponse(func(ctx context.Context, out *follow.Frames) {
		// With this comment even a stream that has no event yet gets its first bytes.
		out.Printf(": %s\n\n", turnID)
		reader := &turnReader{sessionReader: sessionReader{out, until}, turnID: turnID}
		if hasFailed := s.follower().Stream(ctx, out, reader, head, after, stackspec.MaxTurnStream); hasFailed {
			// A clean end would say that the reader has had everything so far.
			panic(http.ErrAbortHandler)
		}
	}), nil
}

func framesResponse(write func(context.Context, *follow.Frames)) *huma.StreamResponse {
	return &huma.StreamResponse{Body: func(response huma.Context) {
		_, writer := humago.Unwrap(response)
		write(response.Context(), follow.NewFrames(writer))
	}}
}

// sessionReader streams the ledger as it is.
type sessionReader struct {
	out   *follow.Frames
	until InUntil
}

func (r sessionReader) Event(ev event.Event) error {
	return r.out.Data(fmt.Sprintf("id: %d\nevent: %s\n", ev.Seq, ev.Type), ev)
}

func (r sessionReader) Delta(_ string, delta ledger.Delta) error {
	return r.out.Data("event: delta\n", delta)
}

func (r sessionReader) CaughtUp(_ context.Context, head session.Head) (bool, error) {
	return r.until.isReached(&head), nil
}

// turnReader streams one turn's part of the ledger, up to its terminal event.
type turnReader struct {
	sessionReader
	turnID string
}

func (r *turnReader) Event(ev event.Event) error {
	if ev.TurnID != r.turnID {
		return nil
	}
	err := r.sessionReader.Event(ev)
	if err == nil && ev.EndsTurn() {
		return follow.ErrComplete
	}
	return err
}

func (r *turnReader) Delta(turnID string, delta ledger.Delta) error {
	if turnID != r.turnID {
		return nil
	}
	return r.sessionReader.Delta(turnID, delta)
}

func (r *turnReader) CaughtUp(_ context.Context, head session.Head) (bool, error) {
	return hasEndedOrWaits(&head, r.turnID) || head.IsScheduled(r.turnID) || r.until.isReached(&head), nil
}
