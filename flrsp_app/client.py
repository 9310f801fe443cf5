"""The ClientApp."""

from flwr.clientapp import ClientApp

from flrsp.clients import handlers

app = ClientApp()
app.query()(handlers.answering(handlers.introduce))
app.train()(handlers.answering(handlers.train))
app.evaluate()(handlers.answering(handlers.evaluate))
