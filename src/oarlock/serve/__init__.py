"""`oarlock serve`: the Open Inference Protocol over HTTP, on Starlette and uvicorn.

A request passes through these modules in turn:

    connection, access   is it HTTP within the limits, and from someone who may ask?
    app, inference       route it, read its body and send its answer
    protocol, tensors    turn the body into arrays, and arrays into the answer
    signature, images    fit those arrays to the model, and decode the images among them
    scheduler            queues it, batches it with others, and stops it if it takes too long
    models               runs it; `rows` says whether a model's requests can share a run
"""
