// Package redact removes secrets from a tool's result, and limits its size, before the ledger or the model gets it.
// Every result passes through it. A result that cannot be redacted is withheld. If the config says so, it also redacts
// input and the model's messages.
package redact

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
	"github.com/turnbook/turnbook/pkg/internal/tool/output"
	"github.com/turnbook/turnbook/pkg/tool"
)

const (
	hookTimeout = 10 * time.Second
	cutNotice   = "[Cut: the result was over the limit of 4 MiB.]"
)

// Filter is the config's redaction, with the hook that this process was compiled with, if any.
type Filter struct {
	config.Redaction
	Redactor tool.Redactor
}

// Apply removes the secrets that the tool was given, and whatever the patterns and the hook find. It then cuts a result
// that is too large.
func (f Filter) Apply(ctx context.Context, call tool.Call, result event.Result, secrets ...string) event.Result {
	if !f.AppliesTo(config.Results) {
		f = Filter{}
	}
	call.Content = config.Results
	pieces := output.Split(result)
	oversized := output.Size(pieces...) > output.MaxBytes
	if oversized {
		pieces = output.Cut(pieces, output.ReadBytes)
	}
	// The bytes past the limit are read only so that patterns can match across it. They are dropped even if redaction
	// makes room for them.
	excess := max(0, output.Size(pieces...)-output.MaxBytes)

	clean := func(text string) string { return f.replaceAll(secret.Scrub(text, secrets)) }
	for i, piece := range pieces {
		if piece.Other != nil {
			// A pattern may be for a string's content, or for the JSON around it.
			pieces[i].Other = plainjson.MapStrings(piece.Other, clean)
			if whole := clean(string(pieces[i].Other)); whole != string(pieces[i].Other) {
				pieces[i] = output.Text(whole)
			}
		} else if piece.Type == event.TextPart {
			pieces[i].Text = clean(cleanEscaped(piece.Text, clean))
		}
	}
	if f.Hook {
		var err error
		pieces, err = f.runHook(ctx, call, pieces)
		if err != nil {
			slog.ErrorContext(
				telemetry.About(ctx, telemetry.Subject{CallID: call.ID}),
				"a tool's result was withheld",
				"cause", err,
			)
			return event.Result{Outcome: result.Outcome, Withheld: true, Output: fmt.Sprintf(
				"The call ended as %s, but its result is withheld because it could not be redacted. "+
					"Do not repeat the call to see it.",
				result.Outcome,
			)}
		}
	}
	if size := output.Size(pieces...); oversized || size > output.MaxBytes {
		pieces = append(output.Cut(pieces, min(size-excess, output.MaxBytes-len(cutNotice)-1)), output.Text(cutNotice))
	}
	return output.Join(result.Outcome, pieces...)
}

// cleanEscaped cleans the strings that have escapes, in each line that is JSON. As they are written, a pattern could
// miss them: after \n, there is no \b before a number.
func cleanEscaped(text string, clean func(string) string) string {
	needsEscape := func(r rune) bool { return r < ' ' || strings.ContainsRune("\"\\\u2028\u2029", r) }
	ifEscaped := func(content string) string {
		if strings.ContainsFunc(content, needsEscape) {
			return clean(content)
		}
		return content
	}
	var cleaned strings.Builder
	for line := range strings.Lines(text) {
		if strings.ContainsAny(line[:1], `{["`) && strings.Contains(line, `\`) {
			line = string(plainjson.MapStrings([]byte(line), ifEscaped))
		}
		cleaned.WriteString(line)
	}
	return cleaned.String()
}

// runHook runs the Go redactor. It never passes on the hook's own error or panic, which may quote the result.
func (f Filter) runHook(ctx context.Context, call tool.Call, pieces []output.Piece) ([]output.Piece, error) {
	if f.Redactor == nil {
		return nil, errors.New("the config sets redact.hook, but this function was compiled without one; pass it to Start")
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), hookTimeout)
	defer cancel()
	type reply struct {
		tool.Result
		err error
	}
	replied := make(chan reply, 1)
	go func() {
		answer := reply{err: errors.New("the hook failed")}
		defer func() {
			_ = recover()
			replied <- answer
		}()
		switch result, err := f.Redactor(ctx, call, publicResult(pieces)); {
		case err == nil:
			answer = reply{Result: result}
		case errors.Is(err, tool.ErrBlocked):
			answer.err = tool.ErrBlocked
		}
	}()
	select {
	case answer := <-replied:
		return output.Of(answer.Result), answer.err
	case <-ctx.Done():
		return nil, fmt.Errorf("the hook took more than %s", hookTimeout)
	}
}

func publicResult(pieces []output.Piece) (result tool.Result) {
	var texts []string
	for _, piece := range pieces {
		if piece.IsAttachment() {
			result.Attachments = append(
				result.Attachments,
				tool.Attachment{MediaType: piece.MediaType, Data: []byte(piece.Decoded())},
			)
		} else {
			texts = append(texts, piece.Text+string(piece.Other))
		}
	}
	result.Text = strings.Join(texts, "\n")
	return result
}
