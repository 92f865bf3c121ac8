package redact

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool/output"
	"github.com/turnbook/turnbook/pkg/tool"
)

// This file redacts what people and models write.

const withheldMessage = "[This message is withheld, because it could not be redacted.]"

func callFor(content string, ref session.Ref, user string) tool.Call {
	return tool.Call{Tenant: ref.Tenant, SessionID: ref.ID, User: user, Content: content}
}

// Input redacts a message before it is stored. If the hook blocks it or fails, nothing may be stored.
func (f Filter) Input(ctx context.Context, ref session.Ref, user string, parts []event.Part) ([]event.Part, error) {
	if !f.AppliesTo(config.Input) || len(parts) == 0 {
		return parts, nil
	}
	parts = slices.Clone(parts)
	pieces := make([]output.Piece, len(parts))
	for i, part := range parts {
		if part.IsTextFile() {
			parts[i].Data = base64.StdEncoding.EncodeToString([]byte(f.replaceAll(part.Decoded())))
		}
		parts[i].Text = f.replaceAll(part.Text)
		parts[i].Name = f.replaceAll(part.Name)
		pieces[i].Part = parts[i]
		if part.IsTextFile() {
			pieces[i].MediaType = event.PlainText
		}
	}
	if !f.Hook {
		return withoutBlanks(parts), nil
	}
	redacted, err := f.runHook(ctx, callFor(config.Input, ref, user), pieces)
	switch {
	case errors.Is(err, tool.ErrBlocked):
		refusal := apierr.New(apierr.BadRequest, "input_blocked", "the operator's filter has blocked this; reword it")
		return nil, refusal.WithField("input")
	case err != nil:
		return nil, fmt.Errorf("redact an input: %w", err)
	case reflect.DeepEqual(publicResult(redacted), publicResult(pieces)):
		return withoutBlanks(parts), nil
	}
	return withoutBlanks(withNamesOf(parts, redacted)), nil
}

// withNamesOf gives the files that a hook has returned the names that they had, unless it has added or dropped some.
func withNamesOf(before []event.Part, redacted []output.Piece) (parts []event.Part) {
	for _, piece := range redacted {
		parts = append(parts, piece.Part)
	}
	files := slices.DeleteFunc(slices.Clone(before), func(part event.Part) bool { return part.Type == event.TextPart })
	// The hook's text comes ahead of its files, as one part.
	first := min(1, len(before)-len(files))
	if len(parts) != first+len(files) {
		return parts
	}
	for i, file := range files {
		part := &parts[first+i]
		if file.GoesAsText() && part.Type == event.TextPart {
			file.Data = base64.StdEncoding.EncodeToString([]byte(part.Text))
			*part = file
		} else if part.Type != event.TextPart {
			part.Name = file.Name
		}
	}
	return parts
}

// withoutBlanks leaves a message that providers take, even if all of it has been taken out.
func withoutBlanks(parts []event.Part) []event.Part {
	parts = slices.DeleteFunc(parts, func(part event.Part) bool { return strings.TrimSpace(part.Text+part.Data) == "" })
	if len(parts) == 0 {
		return []event.Part{{Type: event.TextPart, Text: secret.Redacted}}
	}
	return parts
}

// InputText is Input for one text, such as a title.
func (f Filter) InputText(ctx context.Context, ref session.Ref, user, text string) (string, error) {
	if !f.AppliesTo(config.Input) || text == "" {
		return text, nil
	}
	parts, err := f.Input(ctx, ref, user, []event.Part{{Type: event.TextPart, Text: text}})
	if err != nil {
		return "", err
	}
	return parts[0].Text, nil
}

// InputEntries is Input for each message of a conversation.
func (f Filter) InputEntries(ctx context.Context, ref session.Ref, user string, entries []event.Entry) (err error) {
	for i := range entries {
		entries[i].Content, err = f.Input(ctx, ref, user, entries[i].Content)
		if err != nil {
			return err
		}
		if err := f.inputCalls(ctx, ref, user, entries[i].Calls); err != nil {
			return err
		}
	}
	return nil
}

func (f Filter) inputCalls(ctx context.Context, ref session.Ref, user string, calls []event.EntryCall) (err error) {
	if !f.AppliesTo(config.Input) {
		return nil
	}
	for i, call := range calls {
		calls[i].Arguments = f.Strings(call.Arguments)
		calls[i].Output, err = f.InputText(ctx, ref, user, call.Output)
		if err != nil {
			return err
		}
	}
	return nil
}

// Output redacts a whole text of the model's.
func (f Filter) Output(ctx context.Context, ref session.Ref, user, text string) string {
	text = f.replaceAll(text)
	if !f.Hook || text == "" {
		return text
	}
	pieces, err := f.runHook(ctx, callFor(config.Output, ref, user), []output.Piece{output.Text(text)})
	if err != nil {
		slog.ErrorContext(ctx, "a model's message was withheld", "cause", err)
		return withheldMessage
	}
	return publicResult(pieces).Text
}

// Strings applies the patterns to each string in a JSON value.
func (f Filter) Strings(value json.RawMessage) json.RawMessage {
	if value == nil {
		return nil
	}
	return plainjson.MapStrings(value, f.replaceAll)
}

// FindsIn reports whether a pattern matches in any string of a JSON value.
func (f Filter) FindsIn(value json.RawMessage) bool { return !bytes.Equal(f.Strings(value), value) }

func (f Filter) replaceAll(text string) string {
	for _, pattern := range f.Patterns {
		text = pattern.ReplaceAllLiteralString(text, pattern.With)
	}
	return text
}
