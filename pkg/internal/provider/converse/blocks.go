package converse

import (
	"encoding/json"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
)

// block is a content block. It has exactly one of its fields.
type block struct {
	Text       string      `json:"text,omitempty"`
	Image      *file       `json:"image,omitempty"`
	Document   *file       `json:"document,omitempty"`
	Reasoning  *reasoning  `json:"reasoningContent,omitempty"`
	ToolUse    *toolUse    `json:"toolUse,omitempty"`
	ToolResult *toolResult `json:"toolResult,omitempty"`
	CachePoint object      `json:"cachePoint,omitempty"`
}

type file struct {
	Format string `json:"format"`
	Name   string `json:"name,omitempty"`
	Source object `json:"source"`
}

type reasoning struct {
	Text     *reasoningText `json:"reasoningText,omitempty"`
	Redacted []byte         `json:"redactedContent,omitempty"`
}

type reasoningText struct {
	Text      string `json:"text"`
	Signature string `json:"signature,omitempty"`
}

type toolUse struct {
	ID    string          `json:"toolUseId"`
	Name  string          `json:"name"`
	Input json.RawMessage `json:"input"`
}

type toolResult struct {
	ID      string  `json:"toolUseId"`
	Content []block `json:"content"`
	Status  string  `json:"status,omitempty"`
}

var cachePoint = block{CachePoint: object{"type": "default"}}

// textBlocks has no block for a blank text, which the API refuses.
func textBlocks(text string) []block {
	if strings.TrimSpace(text) == "" {
		return nil
	}
	return []block{{Text: text}}
}

func callBlock(call loop.Call) block {
	return block{ToolUse: &toolUse{ID: call.ID, Name: call.Name, Input: json.RawMessage(call.Arguments)}}
}

func (b block) isText() bool { return b.Text != "" }

func (b block) isUnsignedReasoning() bool {
	return b.Reasoning != nil && b.Reasoning.Text != nil && b.Reasoning.Text.Signature == ""
}
