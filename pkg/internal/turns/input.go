package turns

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"mime"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	utf16 "golang.org/x/text/encoding/unicode"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/schema"
)

const (
	maxMetadataBytes = 16 << 10
	maxKeyBytes      = 256
	maxNameBytes     = 255
	maxSchemaBytes   = 64 << 10
)

// MaxParts bounds the parts of one message.
const MaxParts = 100

// ReadInput checks a message that is a string or a list of parts. field names it in errors.
func ReadInput(field string, input json.RawMessage) ([]event.Part, error) {
	var text string
	if json.Unmarshal(input, &text) == nil {
		if strings.TrimSpace(text) == "" {
			return nil, apierr.Invalid(field, "it is empty; send some text")
		}
		return []event.Part{{Type: event.TextPart, Text: text}}, nil
	}
	var list []json.RawMessage
	if json.Unmarshal(input, &list) != nil || len(list) == 0 || len(list) > MaxParts {
		return nil, apierr.Invalid(field, "send a string, or a list of 1 to %d parts", MaxParts)
	}
	parts := make([]event.Part, len(list))
	for i, encoded := range list {
		var err error
		parts[i], err = readPart(fmt.Sprintf("%s[%d]", field, i), encoded)
		if err != nil {
			return nil, err
		}
	}
	return parts, nil
}

func readPart(field string, encoded json.RawMessage) (part event.Part, _ error) {
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&part); err != nil {
		return part, apierr.Invalid(
			field,
			"send {type: text, text} or {type: image or document, media_type, data, name}, all strings (%s)",
			apierr.Shorten(err.Error()),
		)
	}
	return CheckPart(field, part)
}

// CheckPart refuses a bad part of a message, and gives equal parts one form.
func CheckPart(field string, part event.Part) (event.Part, error) {
	switch part.Type {
	case event.TextPart:
		if strings.TrimSpace(part.Text) == "" || part.MediaType+part.Data+part.Name != "" {
			return part, apierr.Invalid(field+".text", "a text part needs text, and nothing else")
		}
	case event.ImagePart, event.DocumentPart:
		content, err := base64.StdEncoding.DecodeString(part.Data)
		part.MediaType, _, _ = mime.ParseMediaType(part.MediaType)
		file := cmp.Or(part.Name, "this one")
		if part.IsTextFile() {
			content = fromUTF16(content)
		}
		switch {
		case len(part.Name) > maxNameBytes || strings.ContainsFunc(part.Name, unicode.IsControl):
			return part, apierr.Invalid(field+".name", "use one line of at most %d bytes", maxNameBytes)
		case part.Text != "":
			return part, apierr.Invalid(field+".text", "this part has no text; send that as a part of its own")
		case !slices.Contains(event.MediaTypes[part.Type], part.MediaType) && !part.IsTextFile():
			return part, apierr.Invalid(field+".media_type", "use one of: %s", mediaTypesOf(part.Type))
		case part.Data == "" && part.Name != "":
			return part, apierr.Invalid(field+".data", "%s is empty; leave it out", file)
		case err != nil || len(content) == 0:
			return part, apierr.Invalid(field+".data", "send the bytes in standard base64, without a data: prefix")
		case part.IsTextFile() && (!utf8.Valid(content) || bytes.ContainsRune(content, 0)):
			return part, apierr.Invalid(field+".data",
				`a text document must be UTF-8, and %s is not; save it as that, which Excel calls "CSV UTF-8"`, file)
		case part.IsTextFile() && len(bytes.TrimSpace(content)) == 0:
			return part, apierr.Invalid(field+".data", "a text document must not be blank, and %s is; leave it out", file)
		}
		// Encoding it again drops the line breaks that base64 tools add.
		part.Data = base64.StdEncoding.EncodeToString(content)
	default:
		return part, apierr.Invalid(field+".type", "use text, image or document")
	}
	return part, nil
}

// fromUTF16 converts text that starts with a UTF-16 byte order mark, and leaves any other as it is.
func fromUTF16(content []byte) []byte {
	converted, err := utf16.UTF16(utf16.LittleEndian, utf16.ExpectBOM).NewDecoder().Bytes(content)
	if err != nil {
		return content
	}
	return converted
}

func mediaTypesOf(partType string) string {
	listed := strings.Join(event.MediaTypes[partType], ", ")
	if partType == event.DocumentPart {
		return listed + ", application/json, or another text/ type such as text/csv"
	}
	return listed
}

// CheckKey refuses an idempotency key that is too long.
func CheckKey(field, key string) error {
	if len(key) > maxKeyBytes {
		return apierr.Invalid(field, "it is over the limit of %d bytes; use a hash of it", maxKeyBytes)
	}
	return nil
}

// NormalizeMetadata makes equal metadata equal in bytes, so that a repeated request is recognised.
func NormalizeMetadata(metadata event.Metadata) (err error) {
	size := 0
	for key, value := range metadata {
		size += len(key) + len(value)
		if size > maxMetadataBytes {
			return apierr.Invalid("metadata", "it is over the limit of 16 KiB; keep the rest in your own store")
		}
		metadata[key], err = plainjson.Canonical(value)
		if err != nil {
			return err
		}
	}
	return nil
}

func readOutputSchema(document json.RawMessage) (json.RawMessage, error) {
	if document == nil || string(document) == "null" {
		return nil, nil
	}
	if len(document) > maxSchemaBytes {
		return nil, apierr.Invalid("output_schema", "it is over the limit of 64 KiB; shorten it")
	}
	if err := plainjson.CheckDepth(document); err != nil {
		return nil, err
	}
	if _, err := schema.Compile(document); err != nil {
		return nil, apierr.Invalid(
			"output_schema",
			"this is not a valid JSON Schema; correct it: %s",
			apierr.Shorten(err.Error()),
		)
	}
	return plainjson.Ordered(document)
}
