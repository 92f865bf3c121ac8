package api

import (
	"bufio"
	"context"
	"errors"
	"io"
	"iter"
	"log/slog"
	"mime"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/admit"
)

const (
	csvType   = "text/csv"
	linesType = "application/x-ndjson"
)

func jsonResponse(status int, body any) *huma.StreamResponse {
	return &huma.StreamResponse{Body: func(response huma.Context) {
		response.SetHeader("Content-Type", jsonType)
		response.SetStatus(status)
		_ = huma.DefaultJSONFormat.Marshal(response.BodyWriter(), body)
	}}
}

// download streams a file of any length. If writing fails, it breaks the connection, so that the client cannot mistake
// part of the file for all of it.
func download(mediaType, name string, write func(context.Context, io.Writer) error) *huma.StreamResponse {
	return &huma.StreamResponse{Body: func(response huma.Context) {
		if mediaType != tarType {
			mediaType += "; charset=utf-8"
		}
		response.SetHeader("Content-Type", mediaType)
		response.SetHeader("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
		out := bufio.NewWriterSize(response.BodyWriter(), 64<<10)
		err := write(response.Context(), out)
		if err == nil {
			err = out.Flush()
		}
		if err != nil && !errors.Is(err, errProblemSent) {
			slog.WarnContext(response.Context(), "a download was cut short", "error", err)
			panic(http.ErrAbortHandler)
		}
	}}
}

// downloadLines streams values as JSON Lines.
func downloadLines[T any](ctx context.Context, name string, values iter.Seq2[T, error]) (*huma.StreamResponse, error) {
	// Once the file has begun it is too late for a 429, so its memory is found now.
	err := admit.Reserve(ctx, admit.Copies*maxPageBytes, admit.RequestTimeout)
	return download(linesType, name+".jsonl", func(_ context.Context, out io.Writer) error {
		for value, err := range values {
			if err == nil {
				err = huma.DefaultJSONFormat.Marshal(out, value)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}), err
}

// withMediaType documents one more media type for an operation's 200 response.
func withMediaType(documented map[string]*huma.Response, mediaType string) map[string]*huma.Response {
	documented["200"].Content[mediaType] = &huma.MediaType{Schema: &huma.Schema{Type: huma.TypeString}}
	return documented
}
