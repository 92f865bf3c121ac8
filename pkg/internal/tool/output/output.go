// Package output turns what a tool gives back into a result. Every kind of tool shares these rules.
package output

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"mime"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/html/charset"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/tool"
)

const (
	// MaxBytes is where a result is cut.
	MaxBytes = 4 << 20
	// ReadBytes is how much of a larger result to read. The extra bytes let redaction match a secret that spans the
	// cut.
	ReadBytes = MaxBytes + 64<<10
	// BodyBytes is ReadBytes for a body that may hold its files in base64.
	BodyBytes = ReadBytes * 4 / 3
)

// Piece is a text, an attachment, or a block of another type that some provider may know.
type Piece struct {
	event.Part
	Other json.RawMessage
}

// Text is a piece of text.
func Text(text string) Piece {
	return Piece{Part: event.Part{Type: event.TextPart, Text: strings.ToValidUTF8(text, "\uFFFD")}}
}

// File is an attachment. One that models cannot take becomes a note saying so.
func File(mediaType string, data []byte) Piece {
	mediaType, _, _ = mime.ParseMediaType(mediaType)
	if strings.HasPrefix(mediaType, "text/") {
		return Text(string(data))
	}
	if kind := partType(mediaType); kind != "" && len(data) > 0 {
		return Piece{Part: event.Part{Type: kind, MediaType: mediaType, Data: base64.StdEncoding.EncodeToString(data)}}
	}
	return Text(fmt.Sprintf("[%d bytes of type %q, which a model cannot read]", len(data), mediaType))
}

func partType(mediaType string) string {
	for kind, mediaTypes := range event.MediaTypes {
		if slices.Contains(mediaTypes, mediaType) {
			return kind
		}
	}
	return ""
}

// Body reads an HTTP tool's answer: a file, a list of blocks with a file among them, or else text.
func Body(contentType string, body []byte) []Piece {
	mediaType, parameters, _ := mime.ParseMediaType(contentType)
	encoding, _ := charset.Lookup(parameters["charset"])
	isBinary := partType(mediaType) == event.ImagePart || mediaType == "application/pdf"
	isText := strings.HasPrefix(mediaType, "text/") || strings.HasSuffix(mediaType, "json")
	switch {
	case encoding != nil && !isBinary:
		body, _ = encoding.NewDecoder().Bytes(body)
	case !isText && (partType(mediaType) != "" || !utf8.Valid(body)):
		return []Piece{File(mediaType, body)}
	}
	if pieces, files := blocks(body); files {
		return pieces
	}
	return []Piece{Text(string(body))}
}

// Value reads an output that is JSON: a string, a list of blocks, or anything else as its own text.
func Value(value json.RawMessage) []Piece {
	var text *string
	if json.Unmarshal(value, &text) == nil && text != nil {
		return []Piece{Text(*text)}
	}
	if pieces, _ := blocks(value); pieces != nil {
		return pieces
	}
	return []Piece{Text(string(value))}
}

// blocks parses a list of content blocks, and reports whether any is a file. It returns nil for a list that only
// happens to hold objects with a type, such as a list of transactions.
func blocks(value []byte) (pieces []Piece, files bool) {
	var list []json.RawMessage
	if plainjson.CheckDepth(value) != nil || json.Unmarshal(bytes.ToValidUTF8(value, []byte("\uFFFD")), &list) != nil {
		return nil, false
	}
	known := false
	for _, encoded := range list {
		var block struct {
			event.Part
			Source json.RawMessage
		}
		var fields map[string]json.RawMessage
		_ = json.Unmarshal(encoded, &block)
		if block.Type == "" || json.Unmarshal(encoded, &fields) != nil {
			return nil, false
		}
		// Anthropic's form has the bytes under source.
		source := block.Part
		_ = json.Unmarshal(block.Source, &source)
		data, notBase64 := base64.StdEncoding.DecodeString(source.Data)
		piece := Piece{Part: event.Part{Type: block.Type}, Other: encoded}
		isFile := event.MediaTypes[block.Type] != nil && source.Data != "" && source.MediaType != ""
		switch {
		case block.Type == event.TextPart && len(fields) == 1:
			// An empty text is stored like this, but it is no sign that the list is of blocks.
			pieces = append(pieces, Text(""))
			continue
		case block.Type == event.TextPart && len(fields) == 2 && strings.HasPrefix(string(fields["text"]), `"`):
			piece = Text(block.Text)
		case isFile && source.Type == event.TextPart:
			piece = Text(source.Data)
			files = true
		case isFile && notBase64 != nil:
			piece = Text("[a file whose data is not base64]")
			files = true
		case isFile:
			piece = File(source.MediaType, data)
			files = true
		}
		pieces = append(pieces, piece)
		known = known || piece.Other == nil || block.Type == "search_result"
	}
	if !known {
		return nil, false
	}
	return pieces, files
}

// Join makes a result of pieces. Its Output is their text, and it has blocks only if there is more than text.
func Join(outcome event.Outcome, pieces ...Piece) event.Result {
	result := event.Result{Outcome: outcome}
	texts := make([]string, len(pieces))
	needsBlocks := slices.ContainsFunc(
		pieces,
		func(piece Piece) bool { return piece.Type != event.TextPart || piece.Other != nil },
	)
	for i, piece := range pieces {
		texts[i] = piece.Text
		switch {
		case piece.Other != nil:
			texts[i] = string(piece.Other)
		case piece.Type != event.TextPart:
			texts[i] = "[" + piece.Type + "]"
		}
		if needsBlocks {
			block := piece.Other
			if block == nil {
				block, _ = plainjson.Marshal(piece.Part)
			}
			result.Blocks = append(result.Blocks, block)
		}
	}
	result.Output = strings.Join(texts, "\n")
	return result
}

// Split undoes Join.
func Split(result event.Result) (pieces []Piece) {
	for _, block := range result.Blocks {
		var piece Piece
		_ = json.Unmarshal(block, &piece.Part)
		plain, _ := plainjson.Marshal(piece.Part)
		isKnownType := piece.Type == event.TextPart || piece.IsAttachment()
		if !isKnownType || !bytes.Equal(plain, block) {
			piece = Piece{Part: event.Part{Type: piece.Type}, Other: block}
		}
		pieces = append(pieces, piece)
	}
	if pieces == nil {
		return []Piece{Text(result.Output)}
	}
	return pieces
}

// Size is the number of bytes that count toward the limit.
func Size(pieces ...Piece) (size int) {
	for _, piece := range pieces {
		fileBytes := base64.StdEncoding.DecodedLen(len(piece.Data)) - strings.Count(piece.Data, "=")
		size += len(piece.Text) + len(piece.Other) + fileBytes
	}
	return size
}

// Cut keeps the first room bytes. Half a file is no use, so one that does not fit is left out.
func Cut(pieces []Piece, room int) (kept []Piece) {
	for _, piece := range pieces {
		switch size := Size(piece); {
		case size <= room:
			kept = append(kept, piece)
			room -= size
		case piece.Text != "":
			return append(kept, Text(plainjson.Cut(piece.Text, max(room, 0))))
		}
	}
	return kept
}

// Of reads what Go code has returned.
func Of(result tool.Result) (pieces []Piece) {
	if result.Text != "" {
		pieces = append(pieces, Text(result.Text))
	}
	for _, attachment := range result.Attachments {
		pieces = append(pieces, File(attachment.MediaType, attachment.Data))
	}
	return pieces
}
