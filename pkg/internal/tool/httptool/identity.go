package httptool

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/turnbook/turnbook/pkg/internal/tool"
)

// identityHeaders say whose call a request is. A signature covers them, in this order.
var identityHeaders = []string{
	"Turnbook-Tenant", "Turnbook-Session", "Turnbook-Call", "Turnbook-User", "Turnbook-Approved-By",
}

func identityOf(call tool.Context) []string {
	approvedBy := ""
	if call.ApprovedBy != nil {
		encoded, _ := json.Marshal(call.ApprovedBy)
		approvedBy = asciiJSON(string(encoded))
	}
	return []string{call.Tenant, call.ID, call.CallID, percentEncode(call.User), approvedBy}
}

// percentEncode escapes only % and what is not printable ASCII, so that most ids go as they are.
func percentEncode(text string) string {
	var encoded strings.Builder
	for _, b := range []byte(text) {
		if b <= ' ' || b >= unicode.MaxASCII || b == '%' {
			fmt.Fprintf(&encoded, "%%%02X", b)
		} else {
			encoded.WriteByte(b)
		}
	}
	return encoded.String()
}

// asciiJSON escapes the other characters, since servers differ in how they read them in a header.
func asciiJSON(document string) string {
	var encoded strings.Builder
	for _, unit := range utf16.Encode([]rune(document)) {
		if unit >= unicode.MaxASCII {
			fmt.Fprintf(&encoded, `\u%04x`, unit)
		} else {
			encoded.WriteByte(byte(unit))
		}
	}
	return encoded.String()
}

// messageID is a hash of the method, the URL and the identity. Standard Webhooks signs only the id, the time and the
// body, so this is how a signature that any of its libraries can verify comes to cover the rest.
func messageID(request *http.Request) string {
	lines := []string{request.Method, request.URL.Scheme + "://" + request.URL.Host + request.URL.RequestURI()}
	for _, name := range identityHeaders {
		lines = append(lines, request.Header.Get(name))
	}
	return fmt.Sprintf("req_%x", sha256.Sum256([]byte(strings.Join(lines, "\n"))))
}
