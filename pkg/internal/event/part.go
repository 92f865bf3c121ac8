package event

import (
	"encoding/base64"
	"slices"
)

// Part is a piece of a turn's input, or of a tool's result.
type Part struct {
	Type      string `json:"type" enum:"text,image,document"`
	Text      string `json:"text,omitempty" doc:"For text."`
	MediaType string `json:"media_type,omitempty" doc:"For an image: image/png, image/jpeg, image/gif or image/webp. For a document: application/pdf or text/plain."`
	Data      string `json:"data,omitempty" doc:"For an image or a document: its bytes in base64."`
}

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

// PlainText is the media type of a document that is text.
const PlainText = "text/plain"

// MediaTypes lists what an image or a document may be.
var MediaTypes = map[string][]string{
	ImagePart:    {"image/png", "image/jpeg", "image/gif", "image/webp"},
	DocumentPart: {"application/pdf", PlainText},
}
