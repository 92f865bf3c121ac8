package event

import (
	"cmp"
	"encoding/base64"
	"mime"
	"path"
	"slices"
	"strings"
)

// Part is a piece of a turn's input, or of a tool's result.
type Part struct {
	Type      string `json:"type" enum:"text,image,document"`
	Text      string `json:"text,omitempty" doc:"For text."`
	MediaType string `json:"media_type,omitempty" doc:"For an image: image/png, image/jpeg, image/gif or image/webp. For a document: application/pdf, application/json or any text/ type."`
	Data      string `json:"data,omitempty" doc:"For an image or a document: its bytes in base64."`
	Name      string `json:"name,omitempty" doc:"For an image or a document in an input: its file name, which the model is told."`
}

// IsTextFile reports whether the part is a document whose bytes are text.
func (p Part) IsTextFile() bool {
	return p.Type == DocumentPart && (strings.HasPrefix(p.MediaType, "text/") || p.MediaType == "application/json")
}

// GoesAsText reports whether a model gets the document as text, which every provider takes. Only plain text without a
// name goes in the provider's own form for documents.
func (p Part) GoesAsText() bool { return p.IsTextFile() && (p.Name != "" || p.MediaType != PlainText) }

// IsAttachment reports whether the part is an image or a document that holds its own bytes.
func (p Part) IsAttachment() bool {
	return p.Data != "" && slices.Contains(MediaTypes[p.Type], p.MediaType)
}

// DataURL is an image or a document as a data: URL.
func (p Part) DataURL() string { return "data:" + p.MediaType + ";base64," + p.Data }

// Decoded is a document's content.
func (p Part) Decoded() string {
	content, _ := base64.StdEncoding.DecodeString(p.Data)
	return string(content)
}

// The types of part.
const (
	TextPart     = "text"
	ImagePart    = "image"
	DocumentPart = "document"
)

// typesByExtension is here because browsers and systems disagree on these: Windows calls a CSV file a spreadsheet.
var typesByExtension = map[string]string{
	".csv": "text/csv", ".tsv": "text/tab-separated-values", ".md": "text/markdown", ".markdown": "text/markdown",
	".txt": PlainText, ".log": PlainText, ".yaml": "text/yaml", ".yml": "text/yaml", ".xml": "text/xml",
	".json": "application/json", ".jsonl": PlainText,
}

// FilePart is a file as a person has picked it. Its name decides its media type where that is missing or unreliable.
func FilePart(name, mediaType, base64Data string) Part {
	extension := strings.ToLower(path.Ext(name))
	mediaType = cmp.Or(typesByExtension[extension], mediaType, mime.TypeByExtension(extension))
	part := Part{Type: DocumentPart, MediaType: mediaType, Data: base64Data, Name: name}
	if strings.HasPrefix(mediaType, "image/") {
		part.Type = ImagePart
	}
	return part
}

// PlainText is the media type of a document that is text.
const PlainText = "text/plain"

// MediaTypes lists the images and documents that providers take. An input may also have any text file.
var MediaTypes = map[string][]string{
	ImagePart:    {"image/png", "image/jpeg", "image/gif", "image/webp"},
	DocumentPart: {"application/pdf", PlainText},
}

// TextOf is the text of some parts, with a line for each.
func TextOf(parts []Part) string {
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i] = part.Text
	}
	return strings.Join(texts, "\n")
}
