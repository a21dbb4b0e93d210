package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
)

// A Problem is the body of every answer that is not a success.
type Problem struct {
	Error string `json:"error"`
}

// Refuse answers with a Problem.
func Refuse(w http.ResponseWriter, status int, message string) {
	respond(w, status, Problem{message})
}

func respond(w http.ResponseWriter, status int, answer any) {
	body, err := json.Marshal(answer)
	if err != nil {
		Refuse(w, http.StatusInternalServerError, "the answer cannot be written as JSON: "+err.Error())
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(report.PlainJSON(body), '\n')) // the client may have gone
}

// A refusal is an error that knows its status.
type refusal struct {
	status  int
	message string
}

func (r *refusal) Error() string { return r.message }

func badRequestf(format string, args ...any) error {
	return &refusal{http.StatusBadRequest, fmt.Sprintf(format, args...)}
}

// askedAs gives a fault in what was asked another status than 400.
func askedAs(status int, err error) error {
	if asked, ok := errors.AsType[*store.QueryError](err); ok {
		return &refusal{status, asked.Message}
	}
	return err
}

// explain keeps what an error says of the database's address and roles to the log.
func explain(ctx context.Context, err error) (status int, message string) {
	if refused, ok := errors.AsType[*refusal](askedAs(http.StatusBadRequest, err)); ok {
		return refused.status, refused.message
	}
	if large, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return http.StatusRequestEntityTooLarge, fmt.Sprintf("the request has more than %d bytes, which is the limit", large.Limit)
	}
	pg, fromPostgres := errors.AsType[*pgconn.PgError](err)
	_, notConnected := errors.AsType[*pgconn.ConnectError](err)
	_, cutOff := errors.AsType[net.Error](err)
	const dataException, queryCanceled = "22", "57014"
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return http.StatusServiceUnavailable, "the request was given up"
	case ctx.Err() != nil, fromPostgres && pg.Code == queryCanceled:
		return http.StatusGatewayTimeout, "the query took too long; ask for less, or start the daemon with a longer --query-timeout"
	case fromPostgres && strings.HasPrefix(pg.Code, dataException):
		return http.StatusBadRequest, "Postgres cannot take a value of the request: " + pg.Message
	case notConnected, cutOff, errors.Is(err, io.ErrUnexpectedEOF), fromPostgres && pg.Severity != "ERROR":
		return http.StatusServiceUnavailable, "Postgres is not answering; try again"
	}
	return http.StatusInternalServerError, "the call failed; the daemon's log says why"
}
