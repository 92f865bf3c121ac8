package openapi

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

func importShop(t *testing.T, options Options) Imported {
	content, err := os.ReadFile("testdata/shop.yaml")
	require.NoError(t, err)
	imported, err := Import(content, options)
	require.NoError(t, err)
	return imported
}

func TestEachOperationBecomesAToolAndAllButAGetAsk(t *testing.T) {
	imported := importShop(t, Options{})
	assert.JSONEq(t, `{
		"orders_list": {
			"description": "List orders", "idempotent": true,
			"parameters": {"type": "object", "additionalProperties": false, "properties": {
				"filter_status": {"type": "string", "enum": ["open", "paid"]},
				"ids": {"type": "string", "description": "Separate the values with commas."}}},
			"http": {
				"method": "GET", "url": "https://eu.shop.example.com/v1/orders?filter%5Bstatus%5D={filter_status}&ids={ids}",
				"headers": {"X-Api-Key": "env:TOOL_SHOP_X_API_KEY", "X-Version": "env:TOOL_SHOP_X_VERSION"}}},
		"refund": {
			"description": "Refund an order", "approval": "ask",
			"parameters": {"type": "object", "additionalProperties": false, "required": ["id", "amount"], "properties": {
				"id": {"type": "string"},
				"amount": {"type": "number", "exclusiveMinimum": 0},
				"note": {"type": ["string", "null"]}}},
			"http": {
				"method": "POST", "url": "https://eu.shop.example.com/v1/orders/{id}/refunds",
				"headers": {"X-Api-Key": "env:TOOL_SHOP_X_API_KEY"}}},
		"put_categories_id": {
			"description": "PUT /categories/{id}", "approval": "ask",
			"parameters": {"type": "object", "additionalProperties": false, "required": ["id", "body"], "properties": {
				"id": {"type": "string"},
				"body": {"type": "object", "properties": {"id": {"type": "string"}, "parent": {"type": "object"}}}}},
			"http": {
				"method": "PUT", "url": "https://eu.shop.example.com/v1/categories/{id}", "body": "body", "form": true,
				"headers": {"X-Api-Key": "env:TOOL_SHOP_X_API_KEY"}}}
	}`, string(plainjson.Encode(imported.Tools)))
	assert.Regexp(
		t,
		"POST /photos .*neither JSON.*\nDELETE /photos .*outside the document",
		strings.Join(imported.Warnings, "\n"),
	)
}

func TestToolsAreChosenByNameOrTag(t *testing.T) {
	imported := importShop(t, Options{Only: []string{"orders", " ref*"}, BaseURL: "http://127.0.0.1:9001"})
	assert.Equal(t, 2, imported.Tools.Len())
	assert.Equal(t, "http://127.0.0.1:9001/orders/{id}/refunds", imported.Tools.Object("refund").Object("http").Get("url"))
}

func TestADocumentOfVersion2IsRead(t *testing.T) {
	imported, err := Import([]byte(`{"swagger": "2.0", "host": "shop.example.com", "basePath": "/v1", "paths": {"/a/{n}": {
		"post": {"operationId": "json", "parameters": [
			{"name": "n", "in": "path", "type": "integer", "required": true},
			{"name": "b", "in": "body", "schema": {"properties": {"note": {"description": "\ud83d\ude00"}}}}]},
		"put": {"operationId": "form", "parameters": [{"name": "note", "in": "formData", "type": "string"}]}}}}`), Options{})
	require.NoError(t, err)
	assert.Regexp(
		t,
		`"n":{"type":"integer"},"note":{"description":"😀"}.*"https://shop.example.com/v1/a/{n}".*"form":true`,
		string(plainjson.Encode(imported.Tools)),
	)
}

func TestASchemaThatDoublesAtEachLevelIsCutShort(t *testing.T) {
	document := "openapi: 3.1.0\nservers: [{url: 'http://x'}]\nlevel0: &s0 {type: string}\n"
	for i := 1; i <= 60; i++ {
		document += fmt.Sprintf("level%d: &s%[1]d {allOf: [*s%d, *s%[2]d], properties: {a: *s%[2]d, b: *s%[2]d}}\n", i, i-1)
	}
	document += "paths: {/: {post: {requestBody: {content: {application/json: {schema: *s60}}}}}}"
	imported, err := Import([]byte(document), Options{})
	require.NoError(t, err)
	assert.Equal(t, 1, imported.Tools.Len())
	assert.Less(t, len(plainjson.Encode(imported.Tools)), 20_000)
}

func TestWhatIsNotADocumentIsRefusedWithTheCause(t *testing.T) {
	for content, says := range map[string]string{
		"":                                    "not an OpenAPI document",
		"<html>":                              "not an OpenAPI document",
		"{\"openapi\": ":                      "neither JSON nor YAML",
		"{openapi: 3, paths: {/: {get: {}}}}": "--base-url",
	} {
		_, err := Import([]byte(content), Options{})
		assert.ErrorContains(t, err, says, content)
	}
}
