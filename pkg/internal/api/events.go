package api

import (
	"context"
	"net/http"
	"reflect"
	"slices"
	"strconv"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/session"
)

// maxPageBytes ends a page early, so that a page of large events cannot exhaust memory.
const maxPageBytes = 4 << 20

// EventPage is a page of the ledger, oldest first.
type EventPage struct {
	Data          []Event `json:"data" nullable:"false"`
	NextCursor    *string `json:"next_cursor" doc:"Pass it as after, for the next page. Null if there is nothing after this page."`
	HasMoreBefore bool    `json:"has_more_before"`
	HasMoreAfter  bool    `json:"has_more_after"`
}

type eventsRequest struct {
	InSession
	InResumable
	InUntil
	After  optionalSeq `query:"after" doc:"Only events with a higher seq."`
	Before optionalSeq `query:"before" doc:"Only events with a lower seq. Without after, the page is the newest of them."`
	Limit  int64       `query:"limit" minimum:"1" maximum:"1000" default:"100" doc:"A page also ends once it holds 4 MiB."`
	Accept string      `header:"Accept" hidden:"true"`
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
	documented := responses[EventPage](
		api,
		map[int]string{200: "A page, or with Accept: text/event-stream a live stream of at most 60 seconds."},
	)
	alsoStreams(api, documented["200"])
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
	if err != nil {
		return nil, err
	}
	return downloadLines(ctx, head.Ref.ID, s.Engine.Ledger.Events(ctx, head, 1, head.Seq))
}

func (s *Server) readEvents(ctx context.Context, in *eventsRequest) (*huma.StreamResponse, error) {
	head, err := s.head(ctx, in.InSession)
	if err != nil {
		return nil, err
	}
	if !accepts(in.Accept, eventStreamType) {
		page, err := s.eventPage(ctx, head, in)
		return jsonResponse(http.StatusOK, page), err
	}
	after, err := in.resumeAfter(in.After.Seq)
	return s.streamSession(head, after, in.InUntil), err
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
