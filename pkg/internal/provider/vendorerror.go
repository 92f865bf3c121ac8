package provider

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// VendorError is what a provider says of an error, in a response or in a stream.
type VendorError struct {
	Type, Code, Param, Message string
	// Status is an HTTP status that the error itself names, or 0.
	Status int
	// Detail is a finer code than Code, if there is one.
	Detail    string
	RequestID string
}

// UnmarshalJSON reads an error in any of the shapes that servers give it: an object, a bare string, or either of those
// inside an array or under the key "error". It never fails, since an error must be reported however odd it looks.
func (e *VendorError) UnmarshalJSON(data []byte) error {
	var value any
	_ = json.Unmarshal(data, &value)
	*e = vendorErrorOf(value)
	return nil
}

// ReadVendorError reads the body of a refusal. A body that is not JSON is taken as its message, unless it is a page.
func ReadVendorError(body []byte) (vendor VendorError) {
	body = bytes.TrimSpace(body)
	if json.Unmarshal(body, &vendor) != nil && !bytes.HasPrefix(body, []byte("<")) {
		vendor.Message = string(body)
	}
	return vendor
}

func vendorErrorOf(value any) VendorError {
	switch value := value.(type) {
	case string:
		return VendorError{Message: value}
	case []any:
		if len(value) > 0 {
			return vendorErrorOf(value[0])
		}
	case map[string]any:
		return vendorErrorIn(value)
	}
	return VendorError{}
}

func vendorErrorIn(fields map[string]any) VendorError {
	text := func(in any, name string) string {
		object, _ := in.(map[string]any)
		found, _ := object[name].(string)
		return found
	}
	inner := vendorErrorOf(fields["error"])
	// The servers that are built on FastAPI explain a 422 under "detail", or in an object under "message".
	explained := cmp.Or(
		vendorErrorOf(fields["message"]).Message,
		vendorErrorOf(fields["detail"]).Message,
		vendorErrorOf(fields["errors"]).Message,
		text(fields, "Message"),
		text(fields, "msg"),
	)
	if place, isPath := fields["loc"].([]any); isPath {
		explained += fmt.Sprint(" at ", place)
	}
	ownType := text(fields, "type")
	if ownType == "error" {
		ownType = ""
	}
	e := VendorError{
		Type:    cmp.Or(inner.Type, ownType),
		Code:    cmp.Or(inner.Code, text(fields, "code")),
		Param:   cmp.Or(inner.Param, text(fields, "param")),
		Message: cmp.Or(inner.Message, explained),
		Status: cmp.Or(
			inner.Status,
			statusIn(fields["code"]),
			statusIn(fields["status_code"]),
			statusIn(fields["status"]),
		),
		Detail:    cmp.Or(inner.Detail, text(fields["details"], "error_code"), text(fields, "status")),
		RequestID: cmp.Or(inner.RequestID, text(fields, "request_id")),
	}
	// A bare string under "error" may be only the status's name, with the reason beside it.
	if !strings.Contains(e.Message, explained) {
		e.Message += ": " + explained
	}
	// OpenRouter passes on the answer of the provider behind it.
	if raw := text(fields["metadata"], "raw"); raw != "" {
		upstream := ReadVendorError([]byte(raw))
		e.Message += ": " + cmp.Or(upstream.Message, raw)
		e.Detail = cmp.Or(e.Detail, upstream.Code)
	}
	return e
}

// statusIn reads an HTTP error status that is written as a number or as a string, and is otherwise 0.
func statusIn(value any) int {
	number, _ := value.(float64)
	if text, isText := value.(string); isText {
		number, _ = strconv.ParseFloat(text, 64)
	}
	if number >= 400 && number < 600 {
		return int(number)
	}
	return 0
}
