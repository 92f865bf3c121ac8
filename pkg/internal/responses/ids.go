package responses

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/ids"
)

// ID names a response. It holds all that is needed to find the response, so nothing is stored for it.
type ID struct {
	SessionID, TurnID string
	// Index counts the turn's responses from 0.
	Index int
}

var idPattern = regexp.MustCompile(`^resp_([0-9a-z]{24})_(0|[1-9]\d{0,5})_(.+)$`)

// ParseID reads a response's id.
func ParseID(text string) (ID, error) {
	match := idPattern.FindStringSubmatch(text)
	if match == nil || ids.Check("", match[3]) != nil {
		return ID{}, notFound(text)
	}
	index, err := strconv.Atoi(match[2])
	return ID{SessionID: match[3], TurnID: "turn_" + match[1], Index: index}, err
}

func notFound(id string) *apierr.Error {
	const format = "there is no response %q; use an id that this deployment has given"
	return apierr.New(apierr.NotFound, "response_not_found", format, apierr.Shorten(id))
}

func (id ID) String() string {
	return fmt.Sprintf("resp_%s_%d_%s", strings.TrimPrefix(id.TurnID, "turn_"), id.Index, id.SessionID)
}

func (id ID) at(index int) ID {
	id.Index = index
	return id
}

// item is the id of something in the response. It ends with the response's id, so that a client which resends its
// history, and names no previous response, still leads back to its session.
func (id ID) item(local string) string { return local + "-" + id.String() }

// parseItemID undoes ID.item. isOurs is false for an id that some other server has given.
func parseItemID(text string) (local string, owner ID, isOurs bool) {
	local, rest, _ := strings.Cut(text, "-")
	owner, err := ParseID(rest)
	return local, owner, err == nil
}
