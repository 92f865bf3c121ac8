package converse

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/protocol/eventstream"
	"github.com/aws/aws-sdk-go-v2/aws/protocol/eventstream/eventstreamapi"

	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/bedrock"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
)

const streamType = "application/vnd.amazon.eventstream"

// readEvents hands each event of AWS's binary stream to read, until that reports the end or the stream has no more.
// failure is an error that the server sent, and broken says why the stream could not be read to its end.
func readEvents(
	account provider.Account,
	response *http.Response,
	read func(kind string, payload []byte) (done bool, _ error),
) (failure, broken error) {
	// A proxy may label a stream wrongly, so the body is read as one in any case, and kept in case it is not.
	var body io.Reader = response.Body
	var start provider.BodyStart
	if !strings.HasPrefix(response.Header.Get("Content-Type"), streamType) {
		body = io.TeeReader(body, &start)
	}
	decoder := eventstream.NewDecoder()
	for events := 0; ; events++ {
		frame := &io.LimitedReader{R: body, N: provider.MaxEventBytes}
		message, err := decoder.Decode(frame, nil)
		switch {
		case err != nil && events == 0 && len(start) > 0:
			_, _ = io.Copy(io.Discard, frame)
			return loop.NotAStream(account, response, start), nil
		case err != nil && frame.N == 0:
			return provider.ErrAnswerTooLarge, nil
		case errors.Is(err, io.EOF):
			return nil, nil
		case err != nil:
			return nil, account.Explain(err)
		case header(message, eventstreamapi.MessageTypeHeader) != eventstreamapi.EventMessageType:
			return bedrock.InStream(account, exceptionIn(message, response)), nil
		}
		if done, err := read(header(message, eventstreamapi.EventTypeHeader), message.Payload); done || err != nil {
			return nil, account.Explain(err)
		}
	}
}

func header(message eventstream.Message, name string) string {
	if value := message.Headers.Get(name); value != nil {
		return value.String()
	}
	return ""
}

// exceptionIn reads an exception, which has a body, or an error, which has only headers.
func exceptionIn(message eventstream.Message, response *http.Response) provider.VendorError {
	return provider.VendorError{
		Type: cmp.Or(header(message, eventstreamapi.ExceptionTypeHeader), header(message, eventstreamapi.ErrorCodeHeader)),
		Message: cmp.Or(
			provider.ReadVendorError(message.Payload).Message,
			header(message, eventstreamapi.ErrorMessageHeader),
		),
		RequestID: response.Header.Get("X-Amzn-Requestid"),
	}
}
