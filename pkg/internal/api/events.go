package api

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/follow"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

const (
	eventStreamType = "text/event-stream"
	// maxPageBytes ends a page early, so that a page of large events cannot exhaust memory.
	maxPageBytes = 4 << 20
)

// EventPage is a page of the ledger, oldest first.
type EventPage struct {
	Data          []Event `json:"data" nullable:"false"`
	NextCursor    *string `json:"next_cursor" doc:"Pass it as after, for the next page. Null if there is nothing after this page."`
	HasMoreBefore bool    `json:"has_more_before"`
	HasMoreAfter  bool    `json:"has_more_after"`
}

type eventsRequest struct {
	InSession
	After       optionalSeq `query:"after" doc:"Only events with a higher seq."`
	Before      optionalSeq `query:"before" doc:"Only events with a lower seq. Without after, the page is the newest of them."`
	Limit       int64       `query:"limit" minimum:"1" maximum:"1000" default:"100" doc:"A page also ends once it holds 4 MiB."`
	Accept      string      `header:"Accept" hidden:"true"`
	LastEventID string      `header:"Last-Event-ID" doc:"For a stream: takes the place of after."`
}

// optionalSeq is a sequence number in a query, where 0 and absent mean different things.
type optionalSeq struct {
	Seq   int64
	Given bool
}

// Schema makes an optionalSeq a huma.SchemaProvider.
func (optionalSeq) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{Type: huma.TypeInteger, Minimum: new(0.0), Maximum: new(float64(1 << 40))}
}

// Receiver makes an optionalSeq a huma.ParamWrapper.
func (b *optionalSeq) Receiver() reflect.Value { return reflect.ValueOf(&b.Seq).Elem() }

// OnParamSet makes an optionalSeq a huma.ParamReactor.
func (b *optionalSeq) OnParamSet(isSet bool, _ any) { b.Given = isSet }

func (s *Server) routeEvents(api huma.API) {
	registry := api.OpenAPI().Components.Schemas
	documented := responses[EventPage](
		api,
		map[int]string{200: "A page, or with Accept: text/event-stream a live stream of at most 60 seconds."},
	)
	documented["200"].Content[eventStreamType] = &huma.MediaType{Schema: &huma.Schema{
		Description: "The data of a frame. An event's frame has its seq as id and its type as name. A delta frame has no id.",
		OneOf:       []*huma.Schema{schemaOf[Event](registry), schemaOf[ledger.Delta](registry)},
	}}
	route(api, huma.Operation{
		OperationID: "read-events",
		Method:      http.MethodGet,
		Path:        "/v1/sessions/{id}/events",
		Summary:     "Read or follow the ledger",
		Responses:   documented,
	}, s.readEvents)

	lines := withMediaType(responses[Event](api, map[int]string{200: "Every event so far, one on each line."}), linesType)
	delete(lines["200"].Content, jsonType)
	route(api, huma.Operation{
		OperationID: "export-session",
		Method:      http.MethodGet,
		Path:        "/v1/sessions/{id}/export",
		Summary:     "Download the ledger as JSON Lines",
		Responses:   lines,
	}, s.exportEvents)
}

func (s *Server) exportEvents(ctx context.Context, in *InSession) (*huma.StreamResponse, error) {
	head, err := s.head(ctx, *in)
	return download(linesType, head.Ref.ID+".jsonl", func(ctx context.Context, out io.Writer) error {
		for event, err := range s.Engine.Ledger.Events(ctx, head, 1, head.Seq) {
			if err == nil {
				err = huma.DefaultJSONFormat.Marshal(out, event)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}), err
}

func (s *Server) readEvents(ctx context.Context, in *eventsRequest) (*huma.StreamResponse, error) {
	head, err := s.head(ctx, in.InSession)
	if err != nil {
		return nil, err
	}
	if !strings.Contains(in.Accept, eventStreamType) {
		page, err := s.eventPage(ctx, head, in)
		return jsonResponse(page), err
	}
	after := in.After.Seq
	if in.LastEventID != "" {
		seq, err := strconv.ParseUint(in.LastEventID, 10, 40)
		if err != nil {
			return nil, apierr.Invalid("Last-Event-ID", "send the id of the last frame received, which is a whole number")
		}
		after = int64(seq)
	}
	return &huma.StreamResponse{Body: func(response huma.Context) { s.streamEvents(response, head, after) }}, nil
}

func (s *Server) eventPage(ctx context.Context, head session.Head, in *eventsRequest) (EventPage, error) {
	first := in.After.Seq + 1
	last := head.Seq
	if in.Before.Given {
		last = min(last, in.Before.Seq-1)
	}
	backward := in.Before.Given && !in.After.Given
	events := s.Engine.Ledger.Events(ctx, head, first, min(last, first+in.Limit-1))
	if backward {
		events = s.Engine.Ledger.EventsBackward(ctx, head, last-in.Limit+1, last)
	}
	page := EventPage{Data: []Event{}}
	size := 0
	for event, err := range events {
		if err != nil {
			return page, err
		}
		page.Data = append(page.Data, Event(event))
		size += len(event.Data)
		if size >= maxPageBytes {
			break
		}
	}
	count := int64(len(page.Data))
	if backward {
		slices.Reverse(page.Data)
		first = last - count + 1
	} else {
		last = first + count - 1
	}
	page.HasMoreBefore = first > 1
	page.HasMoreAfter = last < head.Seq
	if page.HasMoreAfter {
		page.NextCursor = new(strconv.FormatInt(max(last, 0), 10))
	}
	return page, nil
}

func (s *Server) streamEvents(response huma.Context, head session.Head, after int64) {
	_, writer := humago.Unwrap(response)
	out := follow.NewFrames(writer)
	out.Printf("retry: 250\n\n")
	s.follower().Stream(response.Context(), out, plainReader{out}, head, after, stackspec.MaxWait)
}

// plainReader streams the ledger as it is.
type plainReader struct{ out *follow.Frames }

func (r plainReader) Event(ev event.Event) error {
	return r.out.Data(fmt.Sprintf("id: %d\nevent: %s\n", ev.Seq, ev.Type), ev)
}

func (r plainReader) Delta(delta ledger.Delta) error { return r.out.Data("event: delta\n", delta) }

func (plainReader) CaughtUp(context.Context, session.Head) (bool, error) { return false, nil }
