package loop

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strings"

	"github.com/tmaxmax/go-sse"

	"github.com/turnbook/turnbook/pkg/internal/provider"
)

// ReadStream hands the data of each server-sent event to read, until that reports the end or the stream has no more.
// It closes the response.
func ReadStream(account provider.Account, response *http.Response, read func(data []byte) (done bool, _ error)) error {
	defer func() { _ = response.Body.Close() }()
	// Some servers label a stream wrongly, so the body is read as one in any case, and kept in case it is not.
	var body io.Reader = response.Body
	var start provider.BodyStart
	if !provider.IsEventStream(response) {
		body = io.TeeReader(body, &start)
	}
	var broken error
	hasEvents := false
	// WholeEvents has the limit, so the parser's own must be out of its way.
	settings := &sse.ReadConfig{MaxEventSize: 2 * provider.MaxEventBytes}
	for event, err := range sse.Read(provider.WholeEvents(body), settings) {
		broken = err
		if event.Type == "error" {
			return account.InStream(provider.ReadVendorError([]byte(event.Data)))
		}
		if event.Data == "" {
			continue
		}
		hasEvents = true
		if done, err := read([]byte(event.Data)); done || err != nil {
			return err
		}
	}
	if !hasEvents && len(start) > 0 {
		return NotAStream(account, response, start)
	}
	return account.Explain(broken)
}

// NotAStream describes a 200 whose body is not a stream. Unless the body is an error, trying again would only pay for
// another answer that cannot be read.
func NotAStream(account provider.Account, response *http.Response, body []byte) error {
	var answer struct{ Error json.RawMessage }
	if json.Unmarshal(body, &answer) == nil && answer.Error != nil && string(answer.Error) != "null" {
		return account.InStream(provider.ReadVendorError(body))
	}
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	return provider.Final(fmt.Sprintf(
		"%s answered HTTP %d with %s, and not with the stream that was asked for; "+
			"check the provider's kind and base_url, and that no proxy turns streaming off",
		account.Vendor, response.StatusCode, account.Scrub(cmp.Or(mediaType, "a body of no type")),
	))
}

// EndedEarly is the error of a stream that ended before its answer did. cause is nil if nothing says why.
func EndedEarly(account provider.Account, cause error) error {
	return cmp.Or(cause, error(provider.Retryable(account.Vendor+"'s answer ended early")))
}

// EndedBadly is the error of an answer whose reason for ending is not known to be clean.
func EndedBadly(account provider.Account, reason string) error {
	failed := provider.Unexplained(fmt.Sprintf(
		"%s ended its answer with the reason %q, so the answer may not be whole", account.Vendor, account.Scrub(reason),
	))
	if strings.Contains(strings.ToLower(reason), "malformed") {
		failed.Retryable = false
		failed.BadCall = "it was malformed"
	}
	return failed
}

// CallIsMissing is the error of an answer that ends in order to call a tool, and holds no call.
func CallIsMissing(account provider.Account) error {
	return provider.Unexplained(account.Vendor + " ended its answer for a tool call, but sent none")
}
