package provider

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/history"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

// maxResultBytes keeps a tool result, once encoded, under the limit of about 4 MiB for a request.
const maxResultBytes = 3 << 20

// ResultText is the text that a model gets for a result. It is the same on every send, so a repeat is not a conflict.
func ResultText(output string) string {
	if strings.TrimSpace(output) == "" {
		return "(no output)"
	}
	for notice := ""; ; notice = "\n[Cut: the result is larger than the provider takes.]" {
		// No byte grows more than sixfold in JSON.
		if len(output) <= maxResultBytes/6 {
			return output + notice
		}
		if encoded, _ := json.Marshal(output); len(encoded) <= maxResultBytes {
			return output + notice
		}
		output = plainjson.Cut(output, len(output)*3/4)
	}
}

// RefusedContent reports whether a request may have been refused for what it carried.
func RefusedContent(err error) bool {
	return slices.Contains(invalidStatuses, Details(err).Status)
}

// WithoutAttachments is a result's text for a model that would not take its images or documents.
func WithoutAttachments(output string) string { return history.WithoutAttachments(output) }
